# The geometric mean; of probabilities, renormalised.
defaults: [mean, _self_]
name: geometric
params: {method: geometric}
