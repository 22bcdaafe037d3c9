# @package _global_
defaults: [transformer_base, _self_]
model:
  hidden_size: 32
  heads: 4
  filter_size: 256
suggested:
  model_lr: 2.8e-3
  model_batch_tokens: 1024
