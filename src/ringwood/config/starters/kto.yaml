# KTO learns from single answers, each marked good or bad.
task: kto
output: runs/kto
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct # a hub name or a folder
  # lora: {rank: 16} # trains an adapter, and needs no separate reference model
data:
  train: verdicts.jsonl # {prompt, completion, label} or {messages, label}
  eval: 0.05 # files, or a share of train to hold out
kto:
  beta: 0.1
