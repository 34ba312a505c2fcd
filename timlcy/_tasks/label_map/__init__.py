"""The task of a segmentation network: a class for each pixel."""
