# Sums, differences and ratios of each pair of the strongest numbers.
arithmetic: {_target_: stackyard.features.numeric.Arithmetic, numbers: 5}
