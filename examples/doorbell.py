"""Holds a Raspberry Pi's pin high while a person is in front of its camera.

usage: python doorbell.py DETECTOR.timlcy
It needs `sudo apt install python3-picamera2 python3-gpiozero`.
"""

import sys

from gpiozero import DigitalOutputDevice
from picamera2 import Picamera2

import timlcy

net, pin, camera = timlcy.load(sys.argv[1]), DigitalOutputDevice(17), Picamera2()
# Picamera2's RGB888 has blue first in memory.
camera.configure(camera.create_video_configuration({"size": (640, 480), "format": "RGB888"}))
camera.start()


def frames():
    while True:
        yield camera.capture_array()


people = set()
for event in timlcy.watch(net, frames(), bgr=True, only="person"):
    if event["event"] == "appeared":
        people.add(event["id"])
    elif event["event"] == "left":
        people.discard(event["id"])
    pin.value = bool(people)
