"""Passes that analyse or rewrite a graph, by what each layer declares about itself."""
