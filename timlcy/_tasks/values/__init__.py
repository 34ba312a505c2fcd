"""The task of a regression, and of any output whose meaning is not known."""
