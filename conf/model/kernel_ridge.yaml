name: kernel_ridge
learner: {_target_: stackyard.models.linear.KernelRidge}
encoding: robust
max_rows: 100000
params: {n_components: 500, width: 2.0, alpha: 1.0, path: [3, 0.5, 0.08, 0.01], max_iter: 60}
space:
  width: {low: 0.2, high: 20.0, log: true}
  alpha: {low: 0.01, high: 100.0, log: true}
cost: {row: 25000, predict: 9000, round: 50000000, classes: 0.3}
