# Extremely randomised splits give smoother trees.
defaults: [lightgbm, _self_]
name: lightgbm_xt
params: {extra_trees: true, learning_rate: 0.06, colsample_bytree: 0.8, num_leaves: 40, min_child_samples: 10}
cost: {relative_rounds: 1.8, row: 50, predict: 40, round: 100000}
