# Takes `members` in order. The first whose most probable class reaches its threshold predicts the row.
name: cascade
learner: {_target_: stackyard.models.stackers.Cascade}
encoding: predictions
deterministic: true
params: {thresholds: [0.9]}
