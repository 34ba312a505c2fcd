"""The layouts of detectors' outputs.

Each is a function of the outputs and of the detector's record. It gives a BoxFormat, or None if the
outputs are not its own. It must account for every output.
"""
