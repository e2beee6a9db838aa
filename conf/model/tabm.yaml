# Needs the extra `nets`.
name: tabm
learner: {_target_: stackyard.models.tabm.TabM}
libraries: [torch, tabm, rtdl_num_embeddings]
encoding: robust
scale_target: true
gpu: true
params: {k: 8, width: 128, depth: 2, embedding: 8, bins: 48, dropout: 0.1, epochs: 30, patience: 8, learning_rate: 0.004, weight_decay: 0.01, batch_size: 256}
space:
  learning_rate: {low: 0.0005, high: 0.01, log: true}
  weight_decay: {low: 0.0001, high: 1.0, log: true}
  dropout: {low: 0.0, high: 0.5}
cost: {rounds: epochs, least: 5, row: 30000, cell: 1200, predict: 3000, classes: 0.05}
