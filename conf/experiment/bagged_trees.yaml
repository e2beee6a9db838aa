# @package _global_
# An experiment is an overlay on config.yaml: `stackyard train experiment=bagged_trees`.
defaults:
  - override /model: decision_tree
name: bagged_trees
model:
  params: {min_samples_leaf: 1}
bag: {count: 25, replace: true, columns: 0.8}
