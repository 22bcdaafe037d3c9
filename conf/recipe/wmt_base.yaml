# @package _global_
# python -m experiments recipe=wmt_base data.path=wmt14 strategy=tpu
# Published for WMT14 English-German: 27.3 BLEU. Not reproduced by us.
defaults:
  - override /model: transformer_base
  - override /task: translate
task:
  vocab_size: 33708
optimizer:
  lr: 7.0e-4
  clip_norm: 0.0
schedule:
  warmup_steps: 16000
trainer:
  batch_tokens: 32768
  steps: 100000
  eval_every: 5000
