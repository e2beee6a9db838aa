# What budget= draws on, in this order. `share` is a member's part of the time, against the others'.
# Rates and rounds are planned for the time, and what is left goes to bags and to longer versions of the winners.
name: timed
bags: 1
features: [codes, text]
levels:
  - - linear
    - signed
    - hill
    # Each of these is taken if it needs no more than 5% of the budget, times its share.
    - {model: gbm, passthrough: true, params: {n_estimators: 250, learning_rate: 0.08}, share: 2, when: {outputs: [null, 12], forecast: [0, 0]}}
    - {model: mlp, passthrough: true, params: {width: 64, epochs: 12, noise: 0.15}, cost: {row: 700}, when: {outputs: [null, 12], forecast: [0, 0]}}
    # A forest cannot be shortened, and on more rows it takes several times this cost.
    - {model: extra_trees, passthrough: true, params: {n_estimators: 80, min_samples_leaf: 12, max_features: 0.3}, cost: {row: 250, cell: 6}, when: {rows: [null, 25000], outputs: [null, 12], forecast: [0, 0]}}
specialists: [median, ranking, forecast, text]
members:
  # With many classes a booster grows a tree for each, and a net costs hardly more than for two.
  - {model: linear_roots, share: 4, when: {classes: [8, null], rows: [null, 5000]}}
  - {model: xgboost, params: {max_depth: 8, colsample_bytree: 0.3, subsample: 1.0}, cost: {row: 60}, share: 5, when: {classes: [8, 15]}}
  - {model: mlp_roots, name: mlp_neighbors, features: [neighbors], params: {epochs: 20}, cost: {least: 6}, share: 4, when: {classes: [8, null], zeros: [50, null]}}
  - {model: mlp_roots, share: 4, when: {classes: [8, null], zeros: [50, null]}}
  - {model: mlp_wide, params: {learning_rate: 0.01, weight_decay: 0.3, batch_size: 512}, share: 4, when: {classes: [8, null], rows: [25000, null]}}
  - {model: mlp_wide, share: 5, when: {classes: [8, null]}}
  - {model: xgboost, name: xgboost_neighbors, features: [neighbors], params: {colsample_bytree: 0.3, subsample: 1.0}, cost: {row: 60, relative_rounds: 0.7}, share: 5, when: {classes: [8, 15]}}
  - {model: extra_trees, params: {min_samples_leaf: 1, max_features: 0.3, n_estimators: 200}, cost: {row: 250, cell: 9}, share: 1.5, when: {classes: [8, null]}}
  - {model: mlp_ramps, when: {classes: [8, null]}}
  - {model: linear, share: 0.2, when: {classes: [8, null]}}
  - {model: mlp, share: 0.5, when: {classes: [8, null]}}
  - {model: lightgbm, share: 0.6, when: {classes: [8, null]}}
  - {model: mlp_roots, name: mlp_neighbors, features: [neighbors], params: {epochs: 20}, share: 0.5, when: {classes: [8, null]}}
  - {model: lightgbm_deep, share: 3, when: {rows: [300000, null]}}
  # The first booster. With a rare class, small trees overfit less.
  - {model: lightgbm_regularised, share: 2, when: {minority: [null, 5000], rows: [2000, null], classes: [2, null]}}
  - {model: lightgbm, share: 2, when: {minority: [5001, null], rows: [null, 299999]}}
  - {model: lightgbm, share: 2, when: {rows: [null, 1999]}}
  - {model: lightgbm, share: 2, when: {classes: [0, 0], rows: [null, 299999]}}
  # The net's weight in the stack shows cheaply whether target encodings help.
  - {model: mlp, name: mlp_crosses, features: [crosses], params: {epochs: 8, learning_rate: 0.008, weight_decay: 0.3}, cost: {least: 5}, share: 0.9, when: {columns: [null, 60]}}
  - {model: mlp, params: {epochs: 12, learning_rate: 0.008, weight_decay: 0.3}, share: 0.8, when: {columns: [61, null]}}
  - {model: lightgbm_regularised}
  - {model: lightgbm, when: {columns: [null, 60]}}
  - {model: xgboost, params: {max_depth: 5, colsample_bytree: 0.4, subsample: 1.0, min_child_weight: 5.0, reg_lambda: 10.0}, when: {columns: [61, null]}}
  - {model: lightgbm_margin, share: 0.8}
  - {model: lightgbm, name: lightgbm_arithmetic, features: [arithmetic, group_stats], share: 1.2}
  - {model: mlp_ramps, params: {learning_rate: 0.006, weight_decay: 0.2}, share: 0.8}
  - {model: lightgbm_xt}
  - {model: catboost}
  - {model: catboost, name: catboost_crosses, features: [crosses], params: {depth: 5, rsm: 0.2, border_count: 32}, cost: {relative_rounds: 1.2, cell: 0.55, column: 1500}}
  - {model: lightgbm}
  - {model: lightgbm, name: lightgbm_crosses, features: [crosses], params: {colsample_bytree: 0.25, learning_rate: 0.04}, cost: {relative_rounds: 0.5, cell: 0.4, least: 100}}
  - {model: xgboost, params: {colsample_bytree: 0.4}, share: 0.6}
  - {model: extra_trees, share: 0.4}
  - {model: lightgbm_shallow, name: shallow_singles, features: [singles], cost: {relative_rounds: 1.5}, share: 0.7}
  - {model: lightgbm_deep, share: 0.8}
  - {model: linear, share: 0.1}
  - {model: splines, name: splines_pairs, features: [pairs], share: 0.5}
  - {model: mlp, share: 0.5}
  - {model: kernel_ridge, share: 0.2}
  - {model: knn, share: 0.2}
  - {model: mlp_wide, share: 0.3}
