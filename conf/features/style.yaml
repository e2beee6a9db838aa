# Lengths, capitals, digits and punctuation.
style: {_target_: stackyard.features.words.ngrams.Style}
