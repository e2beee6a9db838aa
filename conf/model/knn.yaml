name: knn
classifier: {_target_: sklearn.neighbors.KNeighborsClassifier}
regressor: {_target_: sklearn.neighbors.KNeighborsRegressor}
encoding: robust
deterministic: true
max_rows: 20000   # Each prediction looks at every training row.
params: {n_neighbors: 25, weights: distance, algorithm: brute}
space:
  n_neighbors: {low: 1, high: 200, log: true}
cost: {setup: 50, predict: 25000, classes: 0}
