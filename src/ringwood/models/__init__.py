"""Models from transformers, each in a root module that maps a forest to a value for each target."""
