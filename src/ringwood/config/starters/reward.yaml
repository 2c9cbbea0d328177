# A reward model: it learns to score the chosen answer above the rejected one.
# Run `ringwood check FILE` to see the pairs as the model will, and `ringwood train FILE` to train.
task: reward
output: runs/reward
model:
  name: runs/sft/model # a hub name or a folder
data:
  train: pairs.jsonl # {prompt, chosen, rejected}, or two whole chats or transcripts
  eval: 0.05 # files, or a share of train to hold out; gives eval/accuracy
train:
  epochs: 1 # or steps
  batch_size: 16 # pairs a step
  lr: 1e-5
