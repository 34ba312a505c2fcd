"""What decoding adds to a detector's time: thresholds, suppression, keypoints and masks' patches.

Each time is the least of 20 runs on one thread, in CPU time. Resizing a mask is timed apart.
"""

import argparse
import time

import timlcy
from timlcy._data.images.inputs import ImageInputs
from timlcy._tasks.decoder import Options, decoder_of


def least_milliseconds(work, repeats=20):
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return 1000 * min(times)


def measure(net, photo):
    inputs, x = ImageInputs(net._model, photo, False), net.preprocess(photo)
    inputs.write(x, 0)
    decoder, outputs = decoder_of(net._model), net._session.predict_array(x)
    network = least_milliseconds(lambda: net._session.predict_array(x))
    for score in (0.25, 0.01):

        def decode(score=score):
            return decoder.results(outputs, inputs.pictures, Options(score=score))[0].boxes

        found, boxes = decode(), least_milliseconds(decode)
        print(
            f"{photo}, score {score}: network {network:.2f} ms, "
            f"{len(found)} boxes in {boxes:.2f} ms, which adds {boxes / network:.1%}"
        )
    if found and found[0].small_mask:
        print(f"{photo}: the best box's mask in {least_milliseconds(lambda: found[0].mask):.2f} ms")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("photos", nargs="+")
parser.add_argument("--detector", help="the family, for a file that does not say")
options = parser.parse_args()
detector = timlcy.load(options.model, detector=options.detector, threads=1)
for path in options.photos:
    measure(detector, path)
