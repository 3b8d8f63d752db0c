# Does augmentation help an expert? Three settings per domain, each over three seeds, beside the base.
#   fsqa study run comparison --data-dir DIR
# One model for all domains, to set against the experts:
#   fsqa study run comparison --data-dir DIR --set name=one-model --set for_each= --set trials=1
# DIR is as for robustqa. docs/quality.md has a run that is small enough for a CPU.
name: comparison
entry_point: train-expert
params:
  train: oodomain_train
  dev: oodomain_val
  lr: 1e-4
  epochs: 4
for_each: domain
configurations:
  - {augment_count: 0}
  - {augment_count: 3, augment_mode: softmax}
  - {augment_count: 3, augment_mode: cosine}
objective: {metric: dev/f1, direction: maximize}
repeats: 3
pruner: none
keep: 1
