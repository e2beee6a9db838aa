# Counts and nested target means of single columns, repeated numbers included.
singles: {_target_: stackyard.features.crosses.Crosses, singles: 24, columns: 0, pairs: 0, triples: 0, smoothing: 10.0}
