name: hill
learner: {_target_: stackyard.models.stackers.HillClimb}
encoding: predictions
deterministic: true
max_rows: 200000
params: {steps: 25}
space:
  steps: {low: 3, high: 100, log: true}
