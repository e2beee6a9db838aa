defaults: [mlp, _self_]
name: mlp_wide
params: {width: 256, epochs: 60, patience: 30, noise: 0.15}
cost: {least: 8, row: 3300, cell: 12, column: 10000, predict: 200, round: 1200000, classes: 0.03}
