# Sparse counts of runs of letters, in their own case.
letters: {_target_: stackyard.features.words.ngrams.Ngrams, letters: true, sizes: [2, 3, 4, 5], lowercase: false}
