# @package _global_
defaults: [bert_base, _self_]
model:
  source: distilbert/distilbert-base-uncased-distilled-squad
suggested:
  model_lr: 5.0e-5
