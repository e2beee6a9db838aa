# Each number also comes as ramps between its quantiles, so that the net can learn sharp bends.
defaults: [mlp, _self_]
name: mlp_ramps
encoding: ramps
params: {learning_rate: 0.003, noise: 0.15, epochs: 25}
