"""Sampling answers, and rewarding them."""
