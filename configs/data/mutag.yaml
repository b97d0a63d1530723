# The graph classifier of XGNN (Yuan et al., 2020).
data:
  class_path: hoplight.datasets.mutag.MUTAGDataModule
model:
  hidden_channels: [32, 48, 64]
  head: [32]
  dropout: 0.1
  lr: 0.005
  keep_epoch: last  # 19 graphs are too few to choose one. See docs/results.md.
trainer:
  max_epochs: 600
