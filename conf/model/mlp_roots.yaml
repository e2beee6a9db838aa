# On the square roots of the columns that are never negative, as suits a table of counts.
defaults: [mlp_wide, _self_]
name: mlp_roots
encoding: roots
params: {epochs: 30, learning_rate: 0.01, weight_decay: 0.3, batch_size: 512}
cost: {least: 12}
