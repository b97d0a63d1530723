# GraphSAGE on Amazon Photo, as Luo et al. (2024) tuned it. Give --data.path, and their --data.splits.
data: npz
model: sage
model.unit_rows: false
model.hidden_channels: 64
model.num_layers: 6
model.norm: layer
model.residual: true
model.head: []
model.dropout: 0.2
model.lr: 0.001
model.weight_decay: 5.0e-5
trainer.max_epochs: 1000
