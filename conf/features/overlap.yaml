# What two texts in a row share, by words and by letters. The pairs are found unless they are given: [[query, title]].
overlap: {_target_: stackyard.features.words.pairs.SharedTerms, pairs: null}
