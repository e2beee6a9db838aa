# Writing quality: sentence lengths, punctuation, vocabulary, misspellings, and rare words and phrases.
quality: {_target_: stackyard.features.words.quality.Quality}
