# The mean of the members' probabilities.
defaults: [mean, _self_]
name: soft_vote
params: {method: soft_vote}
