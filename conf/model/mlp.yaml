name: mlp
learner: {_target_: stackyard.models.perceptron.Perceptron}
encoding: robust
scale_target: true
params: {width: 128, depth: 2, epochs: 30, patience: 10, learning_rate: 0.005, weight_decay: 0.05, noise: 0.1, batch_size: 256}
space:
  learning_rate: {low: 0.0005, high: 0.02, log: true}
  weight_decay: {low: 0.001, high: 2.0, log: true}
  noise: {low: 0.0, high: 0.4}
cost: {rounds: epochs, least: 6, setup: 35, row: 1000, cell: 6, column: 4000, predict: 80, round: 660000, classes: 0.07}
