# Learns what a linear model on splines leaves over.
defaults: [lightgbm, _self_]
name: lightgbm_margin
margin: {model: splines, params: {path: [10]}}
params: {num_leaves: 20}
cost: {relative_rounds: 0.8, setup: 60, row: 34, cell: 0.4, predict: 22}
