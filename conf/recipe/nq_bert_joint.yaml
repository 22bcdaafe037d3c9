# @package _global_
# python -m experiments recipe=nq_bert_joint data.path=natural_questions/v1.0 strategy=tpu
# Published on the 200-example sample: 0.6168 long F1, 0.5620 short F1. Not reproduced by us.
defaults:
  - override /model: bert_large_squad
  - override /task: nq
