"""Files -> records -> chats -> token examples -> a memory-mapped store -> a step's examples."""
