"""The `math` reward."""
