name: xgboost
learner: {_target_: stackyard.models.xgboost.XGBoost}
libraries: [xgboost]
encoding: codes
sparse: true
gpu: true
params:
  n_estimators: 2000
  early_stopping_rounds: 50
  learning_rate: 0.05
  max_depth: 6
  min_child_weight: 2.0
  subsample: 0.8
  colsample_bytree: 0.6
  reg_alpha: 0.001
  reg_lambda: 2.0
  gamma: 0.0
  max_bin: 256
space:
  max_depth: {low: 2, high: 10}
  min_child_weight: {low: 0.1, high: 100.0, log: true}
  subsample: {low: 0.5, high: 1.0}
  colsample_bytree: {low: 0.2, high: 1.0}
  reg_alpha: {low: 0.001, high: 10.0, log: true}
  reg_lambda: {low: 0.01, high: 100.0, log: true}
cost: {rounds: n_estimators, boosted: true, relative_rounds: 1.1, setup: 35, row: 32, cell: 0.7, column: 1000, predict: 16, round: 400000, classes: 0.8}
budget_params: {skip_zeros: true}   # A table with many zeros is passed as a sparse matrix.
