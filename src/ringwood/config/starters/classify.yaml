# Text classification: one label, several, or a number.
task: classify
output: runs/classify
model:
  name: distilbert/distilbert-base-uncased # or, to train in seconds: architecture: cnn
data:
  train: train.csv # CSV, TSV, xlsx, JSON Lines, Parquet or fastText lines
  eval: 0.1 # chooses the best epoch: files, or a share of train
  # test: test.csv # evaluated once, at the end
  # columns: {text: body, label: topic} # if they have unusual names
