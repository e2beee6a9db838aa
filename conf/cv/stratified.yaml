# Each class, or each tenth of a numeric target, is spread evenly.
defaults: [auto, _self_]
kind: stratified
