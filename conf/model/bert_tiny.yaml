# @package _global_
defaults: [bert_base, _self_]
model:
  source: google/bert_uncased_L-2_H-128_A-2
suggested:
  model_lr: 3.0e-4
  model_batch_size: 32
