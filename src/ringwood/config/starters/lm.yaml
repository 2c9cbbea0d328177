# Causal pre-training, on packed documents.
task: lm
output: runs/lm
model:
  name: distilbert/distilgpt2 # a hub name or a folder
  # Or from scratch:
  # architecture: llama
  # tokenizer: train # or a hub name or a folder
  # settings: {num_hidden_layers: 4, hidden_size: 256, num_attention_heads: 4, intermediate_size: 768}
data:
  train: corpus.txt # text with blank lines between documents, {text} records, or a Megatron prefix
  eval: 0.01 # files, or a share of train to hold out
  max_length: 1024 # tokens in a window
train:
  epochs: 1 # or steps
  batch_size: 16 # windows a step
