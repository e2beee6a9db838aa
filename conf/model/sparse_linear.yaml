# A linear SVM, or ridge for numbers, on TF-IDF. With `bayes` the terms are weighted by naive Bayes first.
name: sparse_linear
learner: {_target_: stackyard.models.terms.SparseLinear}
encoding: terms
features: [words]
sparse: true
deterministic: true
params: {alpha: 1.0, path: [1.5], bayes: false}
space:
  alpha: {low: 0.1, high: 30.0, log: true}
  bayes: {choices: [true, false]}
cost: {cell: 80, round: 20000000, classes: 1.0}
