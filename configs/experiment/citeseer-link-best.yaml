# Chosen on validation scores; see docs/results.md. Give HeaRT's split as --data.links.
data: citeseer
model: link-net
task: link
task.negatives: 8
task.near_negatives: 2
task.similar_negatives: 4
data.batch_size: 256
model.lr: 0.02
model.weight_decay: 0.0
trainer.max_epochs: 6
