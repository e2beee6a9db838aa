# Every family that has paid its way, at its full length, with ten bags.
name: best
bags: 10
features: [codes, text]
levels: [[linear, signed, hill, {model: gbm, passthrough: true, bag: {count: 3}, when: {forecast: [0, 0]}}]]
specialists: [median, ranking, forecast, text]
members:
  - {model: lightgbm, params: {learning_rate: 0.03, n_estimators: 5000, early_stopping_rounds: 80}}
  - {model: lightgbm, name: lightgbm_crosses, features: [crosses], params: {colsample_bytree: 0.25, learning_rate: 0.03}}
  - mlp_ramps
  - mlp_wide
  - {model: splines, name: splines_pairs, features: [pairs]}
  - {model: lightgbm, name: lightgbm_arithmetic, features: [arithmetic, group_stats]}
  - catboost
  - {model: catboost, name: catboost_crosses, features: [crosses], params: {depth: 5, rsm: 0.2}}
  - lightgbm_xt
  - {model: lightgbm_shallow, name: shallow_singles, features: [singles]}
  - lightgbm_margin
  - xgboost
  - {model: extra_trees, params: {min_samples_leaf: 1, max_features: 0.3}}
  - linear
