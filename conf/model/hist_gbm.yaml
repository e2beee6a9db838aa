name: hist_gbm
classifier: {_target_: sklearn.ensemble.HistGradientBoostingClassifier}
regressor: {_target_: sklearn.ensemble.HistGradientBoostingRegressor}
encoding: codes
stages: max_iter
params:
  max_iter: 1000
  early_stopping_rounds: 25
  early_stopping: false   # Its own early stopping would take rows from training, and ignore groups and time.
  learning_rate: 0.1
  max_leaf_nodes: 31
  min_samples_leaf: 20
  l2_regularization: 1.0
  max_features: 0.6
space:
  max_leaf_nodes: {low: 4, high: 128, log: true}
  min_samples_leaf: {low: 2, high: 200, log: true}
  l2_regularization: {low: 0.01, high: 100.0, log: true}
  max_features: {low: 0.2, high: 1.0}
cost: {rounds: max_iter, least: 100, setup: 200, row: 25, cell: 1.0, column: 20000, predict: 30}
