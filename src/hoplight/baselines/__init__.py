"""Methods that need no neural network, against which every score is shown."""
