"""LeNet on MNIST or Fashion-MNIST: a chain of layers, trained, saved and loaded at level 3.

python mnist.py FOLDER_OF_IDX_FILES [EPOCHS]
"""

import sys

import timlcy
from timlcy import layers as L
from timlcy.schedules import Inverse

data = timlcy.open_data(sys.argv[1])
epochs = int(sys.argv[2]) if len(sys.argv) > 2 else 5

layers = [
    L.Input((1, 28, 28), scale=1 / 255),
    *(L.Conv(20, 5), L.MaxPool(2)),
    *(L.Conv(50, 5), L.MaxPool(2)),
    *(L.Linear(500), L.ReLU(), L.Dropout(0.5)),
    *(L.Linear(10), L.SoftmaxCost()),
]
net = timlcy.Network(layers, batch_size=64, seed=0)
optimizer = timlcy.SGD(Inverse(0.01, gamma=1e-4, power=0.75), momentum=0.9, weight_decay=5e-4)
trainer = timlcy.Trainer(net, optimizer)
print(net.memory)

trainer.fit(data, epochs=epochs, callbacks=[print])
net.save("mnist.timlcy")
print(f"accuracy {timlcy.load('mnist.timlcy').evaluate(data).accuracy:.3f}")
