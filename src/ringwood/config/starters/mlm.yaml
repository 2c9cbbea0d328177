# BERT's pre-training. Run `ringwood check FILE` to see a masked example.
task: mlm
output: runs/mlm
model:
  name: distilbert/distilbert-base-uncased # a hub name or a folder
  # Or from scratch:
  # architecture: bert
  # tokenizer: train # or a hub name, a folder or a vocab.txt
  # settings: {num_hidden_layers: 4, hidden_size: 256, num_attention_heads: 4, intermediate_size: 1024}
data:
  train: corpus.txt # text with blank lines between documents, {text} records, or a Megatron prefix
  eval: 0.01 # files, or a share of train to hold out
  max_length: 512 # longer documents are split
train:
  epochs: 1 # or steps
  batch_size: 32 # passages a step
mlm:
  sentence_order: false # also predict whether a passage's halves are swapped
