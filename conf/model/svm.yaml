name: svm
classifier: {_target_: sklearn.svm.SVC, random_state: 0}
regressor: {_target_: sklearn.svm.SVR}
encoding: robust
scale_target: true
deterministic: true
max_rows: 5000   # Its time grows faster than the square of the rows.
params: {C: 1.0, gamma: scale, max_iter: 1000000}
space:
  C: {low: 0.03, high: 100.0, log: true}
cost: {row: 100000, cell: 2000, predict: 80000, classes: 0.2}
