"""A module for each format of data. Each reader returns an `Export`."""
