# Searches SMART's settings for sentiment, paraphrase and similarity together. Sized for a GPU.
#   fsqa study run smart --data-dir DIR
# For all of Quora, add --set params.tasks.paraphrase.train=quora-train.csv
name: smart
entry_point: train-smart
params:
  epochs: 4
  tasks:
    sentiment:
      {kind: classification, train: ids-sst-train.csv, dev: ids-sst-dev.csv,
       text: sentence, label: sentiment, batch_size: 2}
    paraphrase:
      {kind: classification, train: quora-train-subset.csv, dev: quora-dev.csv,
       text: [sentence1, sentence2], label: is_duplicate, batch_size: 24}
    similarity:
      {kind: regression, train: sts-train.csv, dev: sts-dev.csv,
       text: [sentence1, sentence2], label: similarity, batch_size: 2}
configurations:  # Tried first, so that there is a plain run to beat.
  - {lr: 2e-5, smart_lambda: 0, bregman_mu: 0}
search:  # A weight of 0 switches its term off.
  lr: {low: 5e-6, high: 1e-4, log: true}
  smart_lambda: [0, 0.1, 1, 3, 5]
  smart_epsilon: {low: 1e-5, high: 3e-1, log: true, when: {smart_lambda: [0.1, 1, 3, 5]}}
  smart_iterations: {choices: [1, 3], when: {smart_lambda: [0.1, 1, 3, 5]}}
  smart_dropout: {choices: [fresh, shared], when: {smart_lambda: [0.1, 1, 3, 5]}}
  bregman_mu: [0, 0.1, 0.2, 1]
  bregman_beta: {choices: [0.9, 0.99, 0.999], when: {bregman_mu: [0.1, 0.2, 1]}}
objective: {metric: dev/score, direction: maximize}
trials: 30
register: smart
