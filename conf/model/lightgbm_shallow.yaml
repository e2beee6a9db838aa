defaults: [lightgbm, _self_]
name: lightgbm_shallow
params: {num_leaves: 6, max_depth: 3, learning_rate: 0.08, colsample_bytree: 0.4, max_bin: 1023, n_estimators: 3000}
cost: {relative_rounds: 3.0, row: 22, cell: 0.5, column: 300, predict: 11, round: 65000}
