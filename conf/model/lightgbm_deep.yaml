# Many rows bear large trees, and a round of them costs far less than three rounds of small ones.
defaults: [lightgbm, _self_]
name: lightgbm_deep
params: {num_leaves: 90, learning_rate: 0.04}
cost: {relative_rounds: 0.7, row: 60, cell: 0.7, column: 3000, predict: 32, round: 350000}
