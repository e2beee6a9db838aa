# The median of the members' predictions.
defaults: [mean, _self_]
name: median
params: {method: median}
