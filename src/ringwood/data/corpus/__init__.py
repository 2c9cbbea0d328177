"""Pre-training data: text or Megatron files -> documents of tokens -> windows."""
