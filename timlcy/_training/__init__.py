"""Training: the trainer, optimisers, epochs and checkpoints."""
