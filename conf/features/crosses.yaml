# Counts and nested target means of the strongest `singles`, and of the best pairs and triples of the strongest `columns`.
crosses: {_target_: stackyard.features.crosses.Crosses, singles: 24, columns: 9, pairs: 36, triples: 8, smoothing: 10.0}
