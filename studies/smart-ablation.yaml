# Each SMART term alone and both together, against plain fine-tuning. Sized for a GPU.
#   fsqa study run smart-ablation --data-dir DIR
# docs/quality.md has a run that is small enough for a CPU.
name: smart-ablation
entry_point: train-smart
params:
  lr: 1e-5
  epochs: 10
  head_start: random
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
configurations:
  - {smart_lambda: 0, bregman_mu: 0}
  - {smart_lambda: 1, smart_epsilon: 1e-5, smart_iterations: 1}
  - {smart_lambda: 1, smart_epsilon: 1e-5, smart_iterations: 3}
  - {smart_lambda: 0.1, smart_epsilon: 1e-5, smart_iterations: 3}
  - {bregman_mu: 0.2, bregman_beta: 0.9}
  - {bregman_mu: 0.1, bregman_beta: 0.999}
  - {smart_lambda: 1, smart_epsilon: 1e-5, smart_iterations: 1, bregman_mu: 0.2, bregman_beta: 0.9}
objective: {metric: dev/score, direction: maximize}
pruner: none
keep: 1
