# On TF-IDF. Each fit chooses its smoothing among `alpha` times each step of `path`, and a temperature.
name: naive_bayes
learner: {_target_: stackyard.models.terms.NaiveBayes}
encoding: terms
features: [words]
sparse: true
deterministic: true
params: {alpha: 0.01, path: [30, 9, 3, 1, 0.3]}
space:
  alpha: {low: 0.001, high: 0.3, log: true}
cost: {cell: 40, round: 30000000, classes: 0.7}
