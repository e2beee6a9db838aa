# Needs cv.column.
defaults: [auto, _self_]
kind: column
