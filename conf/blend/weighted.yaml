# Needs blend.params.weights, in the order of the members.
defaults: [mean, _self_]
name: weighted
params: {method: weighted}
