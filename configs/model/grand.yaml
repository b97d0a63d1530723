# GRAND (Feng et al., 2020), for the nodes of one graph. The classes' defaults are the paper's settings for Cora.
model.class_path: hoplight.methods.grand.Grand
task.class_path: hoplight.methods.grand.GrandTask
model.lr: 0.01
model.weight_decay: 5.0e-4
trainer.max_epochs: 1000
