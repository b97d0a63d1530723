# Chosen on validation scores, on which no layer that uses the edges did better; see docs/results.md.
data: tu
data.name: PROTEINS
data.batch_size: 64
model: mlp
model.hidden_channels: 32
model.num_layers: 1
model.norm: null
model.dropout: 0.0
model.pooling: sum
model.lr: 0.01
trainer.max_epochs: 30
model.keep_epoch: last
lr_scheduler:
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args:
    T_max: 30
