# Small trees with large leaves, for a noisy target or a rare class.
defaults: [lightgbm, _self_]
name: lightgbm_regularised
params: {num_leaves: 16, min_child_samples: 50, reg_lambda: 10.0, colsample_bytree: 0.45}
cost: {relative_rounds: 1.6, row: 34, cell: 0.4, column: 600, predict: 16, round: 100000}
