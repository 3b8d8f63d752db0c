# A Python function of your own. It needs no MLproject file, and runs in a warm process.
name: function
function: function/train.py:train
params: {steps: 10}
search:
  rate: {low: 1e-5, high: 1e-1, log: true}
  penalty: [l2, l1, null]
objective: {metric: error, direction: minimize}
trials: 20
