# A tag for each word. If records also have a label, it is learnt too, as their intent.
task: tag
output: runs/tag
model:
  name: distilbert/distilbert-base-uncased # or, to train in seconds: architecture: bilstm
data:
  train: train.conll # CoNLL, {tokens, tags} records, or a folder of seq.in, seq.out and label
  eval: 0.1 # chooses the best epoch: files, or a share of train
tag:
  crf: false # score whole sequences of tags
