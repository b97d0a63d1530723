# The default space for links. A list gives choices; {low, high, log} a range.
model.hidden_channels: [64, 128, 256]
model.num_layers: {low: 1, high: 3}
model.dropout: {low: 0.0, high: 0.7}
model.input_dropout: {low: 0.0, high: 0.7}
model.lr: {low: 1.0e-3, high: 2.0e-2, log: true}
model.weight_decay: {low: 1.0e-6, high: 3.0e-3, log: true}
task.width: [32, 64, 128]
task.negatives: [4, 8]
task.near_negatives: [0, 1]
