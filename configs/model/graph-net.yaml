# The default for many graphs. Chosen on validation scores; see docs/results.md.
model:
  layer: hoplight.models.GINLayer
  edge_features: auto
  input_linear: true
  residual: identity
  norm: batch
  pooling: sum_and_mean
  head: [128]
  dropout: 0.1
  lr: 0.003
  schedule: cosine
data:
  batch_size: 64
trainer:
  max_epochs: 60
