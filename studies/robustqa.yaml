# One expert per domain, composed into a mixture. Sized for a GPU; on a CPU, make it smaller:
#   fsqa study run robustqa --data-dir DIR --set trials=8 --set params.train_layers=auto
# DIR holds a folder of training files and one of dev files, with one file per domain in each.
name: robustqa
entry_point: train-expert
params:
  train: oodomain_train
  dev: oodomain_val
  epochs: 4
  # On long passages a stronger base gains more than the search does. At twice the cost:
  # model: deepset/roberta-base-squad2
for_each: domain
configurations:  # Tried first, so that even a short study spans bold and gentle rates.
  - {lr: 4e-4, train_layers: auto, augment_count: 0}
  - {lr: 1e-4, train_layers: auto, augment_count: 0}
  - {lr: 3e-5, train_layers: auto, augment_count: 0}
search:
  lr: {low: 1e-5, high: 1e-3, log: true}
  train_layers: [auto, all]
  augment_count: [0, 1, 3]
  augment_mode: {choices: [cosine, softmax], when: {augment_count: [1, 3]}}
  # SMART is off while its weights are 0, as it triples the cost. To search it, add for example
  #   --set search.smart_lambda=[0,1] --set search.bregman_mu=[0,1]
  smart_epsilon: {low: 1e-5, high: 1e-1, log: true, when: {smart_lambda: [0.1, 1, 3, 5]}}
  smart_iterations: {choices: [1, 3], when: {smart_lambda: [0.1, 1, 3, 5]}}
  bregman_beta: {choices: [0.9, 0.99, 0.999], when: {bregman_mu: [0.1, 0.2, 1]}}
objective: {metric: dev/f1, direction: maximize}
trials: 20
sampler: tpe
pruner: median
keep: 3
compose: true
register: robustqa
