# A row's weight halves with each `half_life` of the history that it lies back.
# A larger `covariates` penalises the table's other numbers less. `logarithm` applies to a positive target.
name: seasonal_linear
learner: {_target_: stackyard.models.seasonal.SeasonalLinear}
encoding: levels
history: true
deterministic: true
params: {alpha: 1.0, half_life: 1.0, max_iter: 50, logarithm: true, yearly: true, covariates: 0.1}
space:
  alpha: {low: 0.03, high: 30.0, log: true}
  half_life: {low: 0.1, high: 3.0, log: true}
cost: {row: 3000, cell: 100}
