# @package _global_
defaults: [bert_base, _self_]
model:
  source: sentence-transformers/all-MiniLM-L6-v2
suggested:
  model_lr: 1.0e-4
  model_batch_size: 32
