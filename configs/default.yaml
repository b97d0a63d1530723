# What every run starts from. The other files hold only their differences.
# Without --model, the data chooses: see `default_model` in src/hoplight/data/module.py.
data: mutag
task: hoplight.tasks.Task
model.hidden_channels: 64
model.dropout: 0.2
model.lr: 0.01
trainer:
  max_epochs: 200
  num_sanity_val_steps: 0
  enable_model_summary: false
