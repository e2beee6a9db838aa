lag:
  _target_: features.Lag
  date: date
  keys: [store]
  horizon: 14
