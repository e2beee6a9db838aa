name: extra_trees
classifier: {_target_: sklearn.ensemble.ExtraTreesClassifier}
regressor: {_target_: sklearn.ensemble.ExtraTreesRegressor}
encoding: one_hot
threads: true
max_rows: 500000   # Its trees grow with the rows, and would fill the memory.
params: {n_estimators: 150, min_samples_leaf: 3, max_features: 0.5, max_depth: null}
space:
  min_samples_leaf: {low: 1, high: 40, log: true}
  max_features: {low: 0.1, high: 1.0}
cost: {rounds: n_estimators, least: 40, setup: 100, row: 400, cell: 12, predict: 100, round: 300000, classes: 0.1}
