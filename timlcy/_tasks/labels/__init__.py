"""The task of a multi-label classifier: any number of classes for each image."""
