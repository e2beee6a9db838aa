# A wider set of families, each bagged over three seeds.
name: default
bags: 3
features: [codes, text]
levels:
  - - linear
    - signed
    - hill
    - {model: gbm, passthrough: true, params: {n_estimators: 250, learning_rate: 0.08}, when: {rows: [null, 12000], outputs: [null, 12], forecast: [0, 0]}}
specialists: [median, ranking, forecast, text]
members:
  # With many classes a booster grows a tree for each, and a net costs hardly more than for two.
  - {model: mlp_wide, when: {classes: [8, null]}}
  - {model: extra_trees, params: {min_samples_leaf: 1, max_features: 0.3}, when: {classes: [8, null]}}
  - {model: lightgbm, params: {learning_rate: 0.15, n_estimators: 150, early_stopping_rounds: 15}, bag: {count: 1}, when: {classes: [16, null]}}
  - {model: lightgbm, params: {n_estimators: 1500}}
  - {model: lightgbm, name: lightgbm_crosses, features: [crosses], params: {colsample_bytree: 0.25, n_estimators: 500}, when: {classes: [null, 15]}}
  - mlp_ramps
  - {model: splines, name: splines_pairs, features: [pairs], when: {classes: [null, 7]}}
  - {model: catboost, params: {n_estimators: 1000}, when: {classes: [null, 7]}}
  - {model: xgboost, features: [arithmetic, group_stats], params: {n_estimators: 800}, when: {classes: [null, 7], rows: [null, 50000]}}
  - {model: lightgbm_xt, params: {n_estimators: 800}, when: {classes: [null, 7], rows: [null, 30000]}}
  - {model: lightgbm_shallow, name: shallow_singles, features: [singles], params: {n_estimators: 1000}, when: {classes: [null, 7], rows: [null, 50000]}}
  - {model: mlp, when: {rows: [null, 15000]}}
  - {model: extra_trees, bag: {count: 1}, when: {rows: [null, 15000]}}
  - linear
