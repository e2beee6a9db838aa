# Sparse counts of words and pairs of words, with punctuation. The items of a list count as words too.
words: {_target_: stackyard.features.words.ngrams.Ngrams, letters: false, sizes: [1, 2], lowercase: true}
