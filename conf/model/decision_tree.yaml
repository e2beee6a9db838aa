# Its seed only breaks ties, so it is fixed. Bags differ by sampling, as with bag.replace=true.
name: decision_tree
classifier: {_target_: sklearn.tree.DecisionTreeClassifier, random_state: 0}
regressor: {_target_: sklearn.tree.DecisionTreeRegressor, random_state: 0}
deterministic: true
encoding: one_hot
params: {max_depth: null, min_samples_leaf: 10, max_features: null}
space:
  min_samples_leaf: {low: 1, high: 200, log: true}
cost: {cell: 900, classes: 0.15}
