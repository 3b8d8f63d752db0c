# An MLflow project of your own. Each trial is a process, in the project's environment.
name: project
project: ./project
search:
  strength: {low: 1e-3, high: 1e3, log: true}
objective: {metric: error, direction: minimize}
trials: 8
