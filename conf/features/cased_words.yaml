cased_words: {_target_: stackyard.features.words.ngrams.Ngrams, letters: false, sizes: [1, 2, 3], lowercase: false}
