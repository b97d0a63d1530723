# The structure-blind baseline of Errica et al. (2020) for social graphs: a layer on each node, a sum, and an MLP.
data: tu
model: mlp
data.attributes: false
data.batch_size: 128
model.hidden_channels: 32
model.num_layers: 1
model.norm: null
model.pooling: sum
model.head: [32]
model.dropout: 0.0
model.lr: 0.003
trainer.max_epochs: 100
