# GRAND (Feng et al., 2020). Chosen on validation scores; see docs/results.md.
data: citeseer
model: grand
model.order: 2
model.hidden_channels: 64
model.feature_dropout: 0.7
model.input_dropout: 0.0
model.dropout: 0.2
task.samples: 2
task.temperature: 0.3
task.consistency: 1.0
task.warmup: 300
trainer.max_epochs: 800
trainer.check_val_every_n_epoch: 2
