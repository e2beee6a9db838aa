# On the square roots of the columns that are never negative, as suits counts, shares and histograms.
defaults: [linear, _self_]
name: linear_roots
encoding: roots
params: {path: [30, 3, 0.3, 0.03]}
