# A small BERT on made-up data, with each sequence split over four processes. It downloads nothing.
#   torchrun --nproc_per_node=4 -m ringwood train examples/bert_synthetic.yaml
# One process gives the same curve:
#   ringwood train examples/bert_synthetic.yaml parallel.sequence=1 output=runs/bert_alone
task: mlm
output: ../runs/bert_synthetic
model:
  architecture: bert
  settings: {num_hidden_layers: 4, num_attention_heads: 4, hidden_size: 128, intermediate_size: 512}
  dropout: 0.0 # Each layout draws its own dropout masks, so curves match only without them.
data: {train: synthetic, eval: synthetic, max_length: 128}
mlm: {sentence_order: true}
train: {steps: 40, batch_size: 8, lr: 1e-3}
parallel: {sequence: 4}
