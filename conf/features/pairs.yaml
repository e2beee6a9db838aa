# The crosses themselves, as categories. They suit the one-hot columns of model=splines.
pairs: {_target_: stackyard.features.crosses.Crosses, singles: 24, columns: 9, pairs: 36, triples: 0, encode: false}
