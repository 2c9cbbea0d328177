"""Processes: their launch, their mesh, sharded weights and the sequence ring."""
