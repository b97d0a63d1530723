# The default for molecules. Chosen on validation scores; see docs/results.md.
model:
  layer: hoplight.models.GINLayer
  edge_features: auto
  input_linear: true
  residual: identity
  norm: batch
  pooling: sum_and_mean
  head: [128]
  hidden_channels: 96
  dropout: 0.0
  graph_dropout: 0.4
  lr: 0.003
  schedule: cosine
data:
  descriptors: true  # and a Morgan fingerprint, for the head
  batch_size: 64
trainer:
  max_epochs: 30
