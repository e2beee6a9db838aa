defaults: [/model/lightgbm@_here_, _self_]
name: gbm
params: {extra_trees: true, num_leaves: 12, min_child_samples: 30, learning_rate: 0.06, early_stopping_rounds: 30, n_estimators: 600, max_bin: 127}
cost: {relative_rounds: 0.5, column: 2000}
