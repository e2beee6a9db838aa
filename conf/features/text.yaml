# TF-IDF with SVD of each column of free text or of names, or of the given `columns`.
text: {_target_: stackyard.features.text.Text, components: 12, words: 30000, ngrams: 1, columns: null}
