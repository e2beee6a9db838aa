# The mean and spread of the strongest numbers within each of the strongest categories.
group_stats: {_target_: stackyard.features.numeric.GroupStatistics, categories: 3, numbers: 4}
