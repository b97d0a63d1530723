# GRAND (Feng et al., 2020). Chosen on validation scores; see docs/results.md.
data: cora
model: grand
model.hidden_channels: 64
model.feature_dropout: 0.5
model.input_dropout: 0.0
task.consistency: 1.5
trainer.max_epochs: 1200
trainer.check_val_every_n_epoch: 2
