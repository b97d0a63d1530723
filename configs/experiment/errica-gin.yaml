# One of the GINs that Errica et al. (2020) search over, trained for 100 epochs. Give --data.name, and their --data.splits.
data: tu
model: gin
data.attributes: false
data.batch_size: 128
model.hidden_channels: 32
model.num_layers: 4
model.norm: batch
model.head: []
model.dropout: 0.0
model.lr: 0.01
trainer.max_epochs: 100
lr_scheduler:
  class_path: torch.optim.lr_scheduler.StepLR
  init_args: {step_size: 50, gamma: 0.5}
