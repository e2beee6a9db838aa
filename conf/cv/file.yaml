# Needs cv.file.
defaults: [auto, _self_]
kind: file
