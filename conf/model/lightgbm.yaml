name: lightgbm
learner: {_target_: stackyard.models.lightgbm.LightGBM}
libraries: [lightgbm]
encoding: codes
threads: true
sparse: true
params:
  n_estimators: 2000
  early_stopping_rounds: 50
  learning_rate: 0.05
  num_leaves: 31
  max_depth: -1
  min_child_samples: 20
  colsample_bytree: 0.6   # Seeds alone give LightGBM identical trees unless it samples.
  subsample: 1.0
  reg_alpha: 0.001
  reg_lambda: 2.0
  max_bin: 255
  extra_trees: false
  min_data_per_group: 20
space:
  num_leaves: {low: 4, high: 128, log: true}
  min_child_samples: {low: 2, high: 200, log: true}
  colsample_bytree: {low: 0.2, high: 1.0}
  reg_alpha: {low: 0.001, high: 10.0, log: true}
  reg_lambda: {low: 0.01, high: 100.0, log: true}
cost: {rounds: n_estimators, boosted: true, relative_rounds: 1, setup: 28, row: 42, cell: 0.5, column: 1000, predict: 21, round: 150000, classes: 1.0}
budget_params: {bin_construct_sample_cnt: 20000}   # Bin edges from a sample halve the time of binning.
