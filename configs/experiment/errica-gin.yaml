# One of the GINs that Errica et al. (2020) search over, trained for 100 epochs. Give --data.name, and their --data.splits.
data: tu
data.attributes: false
data.batch_size: 128
model: hoplight.methods.gin_paper.PaperGIN
model.lr: 0.01
trainer.max_epochs: 100
lr_scheduler:
  class_path: torch.optim.lr_scheduler.StepLR
  init_args: {step_size: 50, gamma: 0.5}
