"""The loop, the check before it, and the run's folder."""
