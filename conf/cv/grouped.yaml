# Needs cv.group.
defaults: [auto, _self_]
kind: grouped
