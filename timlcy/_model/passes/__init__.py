"""Passes over a graph. They go by what each layer declares about itself, and list no layers."""
