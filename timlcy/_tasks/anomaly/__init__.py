"""Inspection from good parts alone: how far each place of an image lies from what is usual there.

`head` builds the layers, `gaussians` does the statistics, and `teach` runs a lesson.
"""
