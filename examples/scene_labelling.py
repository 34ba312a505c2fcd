"""A class for every pixel, as in CamVid, whose label 11 marks the pixels that have none.

python scene_labelling.py FOLDER [EPOCHS]

FOLDER holds train/ and test/, each with images/ and labels/.
"""

import math
import sys

import timlcy
from timlcy.schedules import Cosine

VOID = 11
data = timlcy.open_data(sys.argv[1], ignore_label=VOID)
epochs = int(sys.argv[2]) if len(sys.argv) > 2 else 20

output = timlcy.models.build("scene", data.shape, len(data.classes))
net = timlcy.Network(output, batch_size=4, seed=0)
net.ignore_label = VOID
steps = epochs * math.ceil(len(data.train) / net.batch_size)
trainer = timlcy.Trainer(net, timlcy.Adam(Cosine(5e-3, steps)))
trainer.fit(data, epochs=epochs, augment="flip", callbacks=[print])
net.save("scene.timlcy")

result = net.evaluate(data)
print(f"mean IoU {result.mean_iou:.3f}, pixel accuracy {result.accuracy:.3f}")
