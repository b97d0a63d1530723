# Chosen on validation scores; see docs/results.md.
data: tu
data.name: IMDB-BINARY
data.batch_size: 64
model: gin
model.hidden_channels: 32
model.num_layers: 2
model.norm: layer
model.residual: true
model.pooling: sum_and_mean
model.dropout: 0.2
model.schedule: cosine
model.keep_epoch: last
trainer.max_epochs: 15
