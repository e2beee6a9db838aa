# Needs cv.group.
defaults: [auto, _self_]
kind: stratified_grouped
