# Weights fitted on OOF rows. They are shrunk towards equal weights, half way if there are `caution` rows.
defaults: [mean, _self_]
name: fitted
params: {method: fitted, caution: 1000}
