# @package _global_
# python -m experiments recipe=imdb_adapter strategy=tpu
# 223,898 trainable parameters. Published: 94.0% test accuracy after 35 minutes on a TPU.
defaults:
  - override /optimizer: radam
  - override /schedule: one_cycle
  - override /tuning: adapter
  - override /model: bert_base
  - override /task: imdb
task:
  max_length: 512
  keep: last
  head: max_mean
tuning:
  size: 4
  init_scale: 1.0e-5
optimizer:
  lr: 2.0e-3
  l2: 0.01
  clip_norm: 0.0
schedule:
  warmup_ratio: 0.6666666666666666 # 20 of 30 epochs
  end_lr: 1.0e-6
data:
  holdout: 0.0
trainer:
  batch_size: 128
  epochs: 30
