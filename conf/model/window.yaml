# For a median absolute error. Use it with refit=true: the mean of several intervals' centres is no likely value.
name: window
learner: {_target_: stackyard.models.window.LikeliestWindow}
encoding: one_hot
deterministic: true
max_rows: 100000
params: {n_estimators: 150, min_samples_leaf: 4, max_features: 0.6}
cost: {rounds: n_estimators, least: 40, setup: 100, row: 1500, cell: 40, predict: 300, round: 300000}
