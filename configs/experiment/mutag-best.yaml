# Chosen on validation scores; see docs/results.md.
data: mutag
model: gin
model.hidden_channels: 64
model.num_layers: 3
model.norm: batch
model.dropout: 0.3
trainer.max_epochs: 50
model.keep_epoch: last  # 19 graphs are too few to choose one.
lr_scheduler:
  class_path: torch.optim.lr_scheduler.CosineAnnealingLR
  init_args:
    T_max: 50
