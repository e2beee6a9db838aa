name: linear
learner: {_target_: stackyard.models.stackers.LinearStack}
encoding: predictions
deterministic: true
params: {alpha: 10.0, nonnegative: true}
space:
  alpha: {low: 0.1, high: 1000.0, log: true}
  nonnegative: {choices: [true, false]}
