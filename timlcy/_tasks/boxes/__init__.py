"""The task of a detector: any number of boxes for each image, each with a class and a score."""
