name: damped_trend
learner: {_target_: stackyard.models.forecasters.DampedTrend}
encoding: levels
history: true
deterministic: true
cost: {round: 60000000, predict: 300}
