# @package _global_
defaults: [bert_base, _self_]
model:
  source: google-bert/bert-large-uncased
