# Direct preference optimization, and its relatives.
task: dpo
output: runs/dpo
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct # a hub name or a folder
  # lora: {rank: 16} # trains an adapter, and needs no separate reference model
data:
  train: pairs.jsonl # {prompt, chosen, rejected}, or answers ranked best first
  eval: 0.05 # files, or a share of train to hold out
dpo:
  loss: sigmoid # or ipo, simpo, orpo
  beta: 0.1
