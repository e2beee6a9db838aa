store_count:
  _target_: features.count
  column: store
  sees_test: true
