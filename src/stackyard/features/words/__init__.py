"""Steps for tables whose signal is in their text: n-grams, style, the similarity of two texts, and embeddings."""
