# LightGBM on a series' past. `anchor` is the level that it learns the target's distance from: last, mean or year.
name: lags
learner: {_target_: stackyard.models.forecasters.LagBooster}
libraries: [lightgbm]
encoding: levels
history: true
params:
  anchor: mean
  distance: 4.0    # the rounds times the learning rate
  half_life: 0.5    # of a row's weight, as a share of the history
  n_estimators: 120
  num_leaves: 40
  min_child_samples: 40
  colsample_bytree: 0.5
  reg_lambda: 5.0
  max_bin: 63
  cat_smooth: 30
  min_data_per_group: 30
space:
  distance: {low: 1.0, high: 15.0, log: true}
  half_life: {low: 0.1, high: 3.0, log: true}
  num_leaves: {low: 4, high: 128, log: true}
  min_child_samples: {low: 5, high: 300, log: true}
cost: {rounds: n_estimators, least: 40, setup: 200, row: 70, cell: 0.5, predict: 30, round: 2000000}
