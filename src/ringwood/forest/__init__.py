"""The batch type, and attention over it."""
