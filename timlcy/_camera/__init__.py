"""From a camera to events: sources of frames, tracking, and what `watch` reports.

It is a layer on `Network.stream`. Nothing below it needs its packages.
"""
