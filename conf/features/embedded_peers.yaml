# `peers` by meaning, with the model of `embeddings`.
defaults: [embeddings, _self_]
embeddings: {_target_: stackyard.features.words.embeddings.EmbeddedPeers}
