# Forecasts only, like the other models with `history`.
name: last_value
learner: {_target_: stackyard.models.forecasters.Naive}
encoding: levels
history: true
deterministic: true
params: {rule: last}
cost: {predict: 200}
