name: adaboost
classifier: {_target_: sklearn.ensemble.AdaBoostClassifier, estimator: {_target_: sklearn.tree.DecisionTreeClassifier}}
regressor: {_target_: sklearn.ensemble.AdaBoostRegressor, estimator: {_target_: sklearn.tree.DecisionTreeRegressor}}
encoding: one_hot
stages: n_estimators
max_rows: 50000
params: {n_estimators: 60, early_stopping_rounds: 30, learning_rate: 0.5, estimator__max_depth: 4, estimator__max_features: 0.5}
space:
  learning_rate: {low: 0.05, high: 1.0, log: true}
  estimator__max_depth: {low: 1, high: 8}
cost: {rounds: n_estimators, least: 30, row: 200, cell: 100, predict: 300, classes: 0.15}
