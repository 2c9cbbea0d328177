"""`ringwood serve`: a model behind HTTP."""
