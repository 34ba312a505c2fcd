"""The few operations into which all layers are lowered, each with its backward pass."""
