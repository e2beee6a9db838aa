# Ridge or logistic regression. Each fit chooses its penalty among `alpha` times each step of `path`.
name: linear
learner: {_target_: stackyard.models.linear.Linear}
encoding: scaled
sparse: true
deterministic: true
params: {alpha: 1.0, path: [300, 30, 3, 0.3], max_iter: 100}
space:
  alpha: {low: 0.01, high: 100.0, log: true}
cost: {row: 500, cell: 80, column: 100000, classes: 0.7}
