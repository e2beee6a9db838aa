# `encoding: frame` gives it the categories themselves, at several times the cost.
name: catboost
learner: {_target_: stackyard.models.catboost.CatBoost}
libraries: [catboost]
encoding: codes
threads: true
sparse: true
gpu: true
params:
  n_estimators: 2000
  early_stopping_rounds: 60
  learning_rate: 0.08
  depth: 6
  l2_leaf_reg: 3.0
  random_strength: 1.0
  border_count: 128
  rsm: 0.35
  boosting_type: Plain
  bootstrap_type: Bernoulli
  subsample: 0.7
  leaf_estimation_iterations: 1
space:
  depth: {low: 3, high: 8}
  l2_leaf_reg: {low: 0.3, high: 100.0, log: true}
  random_strength: {low: 0.1, high: 10.0, log: true}
  subsample: {low: 0.4, high: 1.0}
cost: {rounds: n_estimators, boosted: true, relative_rounds: 2.2, setup: 35, row: 32, cell: 1.0, column: 4000, predict: 4, round: 250000, classes: 1.0}
