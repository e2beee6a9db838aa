long_runs: {_target_: stackyard.features.words.ngrams.Ngrams, letters: true, sizes: [5, 6, 7], lowercase: true}
