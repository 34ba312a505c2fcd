"""A small residual network on CIFAR-10, with random crops and mirrors, trained within 64 MiB.

python cifar10.py FOLDER_OF_BINARY_BATCHES [EPOCHS]
"""

import math
import sys

import timlcy
from timlcy import layers as L
from timlcy.schedules import Cosine

data = timlcy.open_data(sys.argv[1])
epochs = int(sys.argv[2]) if len(sys.argv) > 2 else 20


def conv(x, channels):
    return L.ReLU()(L.BatchNorm()(L.Conv(channels, 3, pad=1, bias=False)(x)))


x = conv(L.Input((3, 32, 32), mean=(125, 123, 114), scale=1 / 64, crop=28, mirror=True), 16)
for channels in (32, 64):
    x = L.MaxPool(2)(conv(x, channels))
    x = x + conv(conv(x, channels), channels)
output = L.SoftmaxCost()(L.Linear(10)(L.GlobalAveragePool()(x)))

net = timlcy.Network(output, batch_size=32, seed=0, memory_limit="64MiB")
steps = epochs * math.ceil(len(data.train) / net.batch_size)
trainer = timlcy.Trainer(net, timlcy.Adam(Cosine(3e-3, steps, warmup=steps // 10)))
trainer.fit(data, epochs=epochs, callbacks=[print])
net.save("cifar10.timlcy")
print(f"accuracy {net.evaluate(data).accuracy:.3f}")
