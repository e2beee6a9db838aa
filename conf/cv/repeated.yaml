# Stratified folds, dealt several times.
defaults: [auto, _self_]
kind: stratified
repeats: 3
