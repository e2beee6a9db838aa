# One bag of a few members that differ from each other.
name: quick
bags: 1
features: [codes, text]
levels: [[linear, signed, hill]]
specialists: [median, ranking, forecast, text]
members:
  - {model: lightgbm, params: {learning_rate: 0.06, n_estimators: 1000, early_stopping_rounds: 40}, when: {classes: [null, 7]}}
  - {model: lightgbm, name: lightgbm_crosses, features: [crosses], params: {learning_rate: 0.07, n_estimators: 400, early_stopping_rounds: 30, colsample_bytree: 0.25}, when: {classes: [null, 7]}}
  - {model: catboost, params: {learning_rate: 0.15, n_estimators: 300, depth: 5}, when: {classes: [4, 7]}}
  - {model: catboost, params: {learning_rate: 0.1, n_estimators: 700}, when: {classes: [null, 7]}}
  - {model: mlp_ramps, when: {classes: [null, 7]}}
  # With many classes a booster grows a tree for each, and a net costs hardly more than for two.
  - {model: mlp, params: {epochs: 50}, when: {classes: [8, null]}}
  - {model: extra_trees, params: {min_samples_leaf: 1, max_features: 0.3, n_estimators: 100}, when: {classes: [8, null]}}
  - {model: lightgbm, params: {learning_rate: 0.1, n_estimators: 250, early_stopping_rounds: 20}, when: {classes: [8, 15]}}
  - {model: lightgbm, params: {learning_rate: 0.2, n_estimators: 50, early_stopping_rounds: 10, num_leaves: 16}, when: {classes: [8, 30]}}
  - splines
