# @package _global_
tuning:
  method: frozen
  size: null
  init_scale: null
suggested:
  tuning_lr: 1.0e-3
