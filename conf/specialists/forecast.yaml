# These members come first in a forecast. The naive rules are nearly free, and bound the error of the ensemble.
when: {forecast: [1, null]}
members:
  - {model: last_value, alone: true, share: 0.3}
  - {model: seasonal_naive, alone: true, share: 0.3}
  - {model: damped_trend, alone: true, share: 0.3}
  - {model: seasonal_linear, alone: true, share: 3}
  # Where measured columns explain the target, the models that regress on them get as much time as those on lags.
  - {model: lightgbm, share: 7, when: {covariates: [1, null]}}
  - {model: splines, share: 1, when: {covariates: [1, null]}}
  - {model: lags, name: lags_from_last_year, params: {anchor: year}, alone: true, share: 7, when: {years: [1, null]}}
  - {model: lags, name: lags_from_last, params: {anchor: last, extra_trees: true}, alone: true, share: 4}
  - {model: lags, alone: true, share: 4}
  # These need the extra `forecasting`. The first that fits the budget is taken.
  - {model: chronos, alone: true, share: 14, when: {chronos_covariates: [1, null]}}
  - {model: chronos, params: {covariates: 0}, alone: true, share: 14, when: {chronos: [1, null]}}
  - {model: chronos_bolt, alone: true, share: 14, when: {chronos_bolt: [1, null]}}
  - {model: seasonal_linear, name: trend_linear, params: {logarithm: false, yearly: false, covariates: 1.0}, alone: true, when: {rows: [null, 100000]}}
  - {model: recent_mean, alone: true, share: 0.3}
