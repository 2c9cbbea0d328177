# PPO: the model answers prompts, and learns to earn more reward while it stays near its start.
# Run `ringwood check FILE` to try one rollout and update, and `ringwood train FILE` to train.
task: ppo
output: runs/ppo
model:
  name: runs/sft/model # a hub name or a folder
data:
  train: prompts.jsonl # {prompt}, {question}, or any SFT or pair record
  eval: 0.05 # held-out prompts; their answers go to samples.jsonl
train:
  steps: 200 # rollouts
  batch_size: 16 # prompts a rollout
  lr: 3e-6
rollout:
  temperature: 1.0
rewards: # summed, and logged one by one
  - model: runs/reward/model # any sequence classifier; `label` picks one of several classes
  # - {function: "my_file.py:score", weight: 0.5}   # score(prompts, completions, **columns)
ppo:
  passes: 1 # over each rollout
  minibatches: 1 # updates in each pass
  kl_coef: 0.1
# ptx: {data: corpus.txt, coef: 0.2}   # keeps the model's language modelling from fading
