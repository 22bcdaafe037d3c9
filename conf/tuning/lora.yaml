# @package _global_
tuning:
  method: lora
  size: 8 # rank of each update
  init_scale: 0.02 # deviation of the down kernel at the start; the up kernel starts at zero
  alpha: null # the update is scaled by alpha / size; null: by 1
  targets: null # of query, key, value, output and feed_forward; null: [query,value]
  freeze_layers: null # the embeddings and so many layers are not trained
suggested:
  tuning_lr: 1.0e-3
