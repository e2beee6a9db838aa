# Each fold trains on the past and scores the next block.
defaults: [auto, _self_]
kind: time
