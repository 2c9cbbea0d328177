# GRPO and its relatives: several answers to each prompt, and the better ones are made likelier.
task: grpo
output: runs/grpo
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct # a hub name or a folder
  # lora: {rank: 16} # trains an adapter, and needs no separate reference model
data:
  train: problems.jsonl # {prompt} or {question}; other fields reach the rewards
  eval: 0.05 # files, or a share of train to hold out
train:
  steps: 200
  batch_size: 8 # prompts a step
rollout: {samples: 8}
rewards:
  - {function: math} # or regex, length, "my_file.py:score", or {model: ...}
grpo:
  variant: grpo # or dr_grpo, dapo, rloo, reinforce++
