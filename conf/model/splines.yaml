# A linear model on linear splines of the numbers, and on one-hot columns of every level.
defaults: [linear, _self_]
name: splines
encoding: splines
params: {path: [100, 25, 6, 1.5, 0.4], max_iter: 60}
cost: {row: 4000, cell: 130, round: 15000000, classes: 0.6}
