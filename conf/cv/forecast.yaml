# The latest origins, each followed by the test's gap and horizon.
defaults: [auto, _self_]
kind: forecast
