# The whole workflow in a few minutes on a CPU, with the quickest reader.
# The sample is synthetic and model-written. Its scores show that fsqa runs, not how good it is.
name: quickstart
entry_point: train-expert
params:
  model: distilbert/distilbert-base-uncased-distilled-squad
  train: quickstart/train
  dev: quickstart/dev
  test: quickstart/test
  epochs: 3
  batch_size: 8
for_each: domain
search:
  lr: {low: 3e-5, high: 4e-4, log: true}
  augment_count: [0, 2]
  augment_mode: {choices: [cosine, softmax], when: {augment_count: [2]}}
objective: {metric: dev/f1, direction: maximize}
trials: 3
keep: 1
compose: true
register: quickstart
promote: true
