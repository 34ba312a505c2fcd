"""From a graph to kernel calls at fixed offsets. Pure Python, and allocates no buffer."""
