# GPS (Rampášek et al., 2022), for batches of small graphs.
model.class_path: hoplight.methods.gps.GPS
model.lr: 0.001
data.pre_transform:
  class_path: hoplight.methods.gps.RandomWalks
  init_args: {steps: 16}
