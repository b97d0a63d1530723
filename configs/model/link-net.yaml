# The default encoder for --task link. Chosen on validation scores; see docs/results.md.
model:
  layer: hoplight.models.GCNLayer
  hidden_channels: 64
  num_layers: 2
  input_linear: true
  residual: true
  norm: layer
  input_dropout: 0.5
  dropout: 0.5
  lr: 0.01
  weight_decay: 5.0e-4
  schedule: cosine
trainer:
  max_epochs: 20
