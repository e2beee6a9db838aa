# The mean rank, put back on the members' scale.
defaults: [mean, _self_]
name: rank
params: {method: rank}
