# @package _global_
# python -m experiments recipe=glue_bert_base task.name=mrpc data.path=glue_data
# Published for MRPC with these settings: 84.07 accuracy and 88.85 F1; seeds differ by two points.
defaults:
  - override /model: bert_base_cased
  - override /task: glue
optimizer:
  lr: 2.0e-5
  weight_decay: 0.0
schedule:
  warmup_ratio: 0.0
trainer:
  batch_size: 32
  epochs: 5
