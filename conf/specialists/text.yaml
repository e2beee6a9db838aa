# These members come first when a table has free text, or a pair of texts to compare.
when: {texts: [1, null]}
each: {yields: true}
members:
  # The baseline without text. If the first text members add little to it, the others are deprioritised.
  - {model: lightgbm, name: lightgbm_columns, params: {learning_rate: 0.1}, alone: true, yields: false, share: 2, when: {unworded: [1, null]}}
  - {model: lightgbm, name: lightgbm_meaning, features: [overlap, peers, embedded_peers], alone: true, share: 8, when: {pairs: [1, null], embeddings: [1, null]}}
  - {model: lightgbm, name: lightgbm_overlap, features: [overlap, peers], alone: true, share: 4, when: {pairs: [1, null], embeddings: [0, 0]}}
  - {model: kernel_ridge, name: kernel_quality, features: [quality, style], params: {width: 4.0, path: [3, 1, 0.3]}, alone: true, share: 4, when: {pairs: [0, 0], text_length: [400, null]}}
  - {model: sparse_linear, name: linear_words, features: [words], params: {path: [4, 1.5, 0.5, 0.15]}, cost: {cell: 160}, alone: true, share: 3, when: {classes: [0, 0], pairs: [0, 0]}}
  - {model: sparse_linear, name: linear_words, features: [words], alone: true, share: 3}
  - {model: linear, name: linear_quality, features: [quality, style], alone: true, share: 2, when: {pairs: [0, 0], text_length: [400, null]}}
  - {model: naive_bayes, name: bayes_words, features: [words], alone: true, share: 3}
  # The first member with embeddings needs the time to compute them. They cost more and add less for long texts.
  - {model: linear, name: linear_embedded, features: [embeddings], params: {alpha: 30}, alone: true, share: 12, when: {embeddings: [1, null], text_length: [null, 399]}}
  - {model: linear, name: linear_embedded, features: [embeddings], params: {alpha: 30}, alone: true, share: 3, when: {embeddings: [1, null]}}
  - {model: kernel_ridge, name: kernel_embedded, features: [embeddings], params: {n_components: 1200, width: 1.0}, cost: {row: 120000, predict: 50000}, alone: true, share: 3, when: {embeddings: [1, null], pairs: [0, 0]}}
  - {model: mlp, name: mlp_embedded, features: [embeddings, overlap], params: {epochs: 8, noise: 0.5, learning_rate: 0.002}, cost: {least: 3}, alone: true, share: 3, when: {embeddings: [1, null]}}
  - {model: sparse_linear, name: linear_letters, features: [letters], params: {path: [4, 1.5, 0.5, 0.15]}, cost: {cell: 160}, alone: true, share: 4, when: {classes: [0, 0], pairs: [0, 0], letters: [null, 50000000]}}
  - {model: sparse_linear, name: linear_letters, features: [letters], alone: true, share: 4, when: {pairs: [0, 0], letters: [null, 50000000]}}
  - {model: naive_bayes, name: bayes_letters, features: [letters], alone: true, share: 3, when: {pairs: [0, 0], letters: [null, 50000000]}}
  - {model: finetune, alone: true, bag: {count: 1}, share: 40, when: {finetuning: [1, null]}}
  - {model: sparse_linear, name: weighted_words, features: [cased_words], params: {bayes: true}, alone: true, share: 3}
  - {model: naive_bayes, name: bayes_cased_words, features: [cased_words], alone: true, share: 3, when: {pairs: [0, 0]}}
  - {model: sparse_linear, name: weighted_letters, features: [letters], params: {bayes: true}, alone: true, share: 3, when: {pairs: [0, 0], letters: [null, 50000000]}}
  - {model: naive_bayes, name: bayes_long_runs, features: [long_runs], alone: true, share: 2, when: {pairs: [0, 0], letters: [null, 50000000]}}
  - {model: mlp, name: mlp_overlap, features: [overlap, peers], alone: true, share: 2, when: {pairs: [1, null]}}
  - {model: lightgbm, name: lightgbm_quality, features: [quality, style], params: {num_leaves: 8, extra_trees: true}, share: 4, when: {pairs: [0, 0], text_length: [400, null]}}
  - {model: lightgbm, name: lightgbm_style, features: [style, overlap, peers], share: 4}
stackers:
  - {model: gbm, passthrough: true, features: [style, overlap, peers], params: {n_estimators: 300, learning_rate: 0.06}, share: 4, when: {outputs: [null, 12], forecast: [0, 0], rows: [null, 200000]}}
