# Supervised fine-tuning: the model learns the assistant's answers.
# Run `ringwood check FILE` to see the trained tokens, and `ringwood train FILE` to train.
task: sft
output: runs/sft
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct # a hub name or a folder
data:
  train: chats.jsonl # {messages}, {conversations}, {prompt, completion} or {instruction, output}
  eval: 0.05 # files, or a share of train to hold out
train:
  epochs: 1 # or steps
  batch_size: 16 # records a step
  lr: 2e-5
