"""Data sets and pictures, from the user's files to a network's input."""
