# @package _global_
defaults: [transformer_base, _self_]
model:
  hidden_size: 1024
  heads: 16
  filter_size: 4096
  dropout: 0.3
suggested:
  model_lr: 5.0e-4
  model_batch_tokens: 4096
