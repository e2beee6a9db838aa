# The fraction of the members that choose each class.
defaults: [mean, _self_]
name: hard_vote
params: {method: hard_vote}
