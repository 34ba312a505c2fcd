"""The task of a classifier: one class for each image."""
