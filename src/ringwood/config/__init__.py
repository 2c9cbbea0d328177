"""The typed config, and the files, overrides and stages that make one. Nothing here imports torch."""
