# Rows dealt at random.
defaults: [auto, _self_]
kind: plain
