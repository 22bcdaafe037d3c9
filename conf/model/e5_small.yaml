# @package _global_
defaults: [minilm, _self_]
model:
  source: intfloat/e5-small-v2
