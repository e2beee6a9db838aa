# Out-of-fold distances to the nearest training rows of each class. `max_rows: null` is 50,000, or fewer under a short budget.
neighbors: {_target_: stackyard.features.neighbors.Neighbors, max_rows: null}
