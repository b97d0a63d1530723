# The default for the nodes of one graph. Chosen on validation scores; see docs/results.md.
model:
  class_path: hoplight.methods.node_net.NodeNet
  layer: hoplight.models.SAGELayer
  layer_args: {normalize: false}
  input_linear: true
  norm: layer
  head: []
  dropout: 0.3
  weight_decay: 5.0e-4
  schedule: cosine
trainer:
  max_epochs: 50
