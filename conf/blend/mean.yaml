name: mean
learner: {_target_: stackyard.models.stackers.Blend}
encoding: predictions
deterministic: true
params: {method: mean, weights: null}
