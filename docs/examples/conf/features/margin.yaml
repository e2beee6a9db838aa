margin:
  _target_: features.margin
