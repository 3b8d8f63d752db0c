# Would more labels help? F1 against the number of training questions, for each domain.
#   fsqa study run learning-curve --data-dir . --set params.train=labelled
#   fsqa study report learning-curve
# If the curve still rises at its right end, more labels should. Set the sizes to suit your data:
# each fold trains on at most three quarters of it.
name: learning-curve
entry_point: train-expert
params:
  train: quickstart/train
  folds: 4
  epochs: 3
  train_layers: 2
  lr: 2e-4
for_each: domain
search:
  train_size: [10, 20, 40, 75]
# The last epoch, since the best of several would be too high.
objective: {metric: dev/f1, direction: maximize, at: last}
sampler: grid
pruner: none
keep: 1
