# @package _global_
model:
  kind: encoder
  source: google-bert/bert-base-uncased # a Hub id, a folder or an earlier run
  revision: null
  checkpoint: best # where source is a run: best, last or a step
  pretrained: true
  dropout: null # null: as in the model's own config
  head_dropout: null
  vocab: null # a vocab.txt to use instead of the model's own
  family: null # null: by the model_type in its config.json; or the dotted path of your own
  lowercase: null # null: as the model's tokenizer says
  own_length: true # under task.head=mean and task=retrieve, a sentence encoder's own limit on tokens holds
  keep_layers: null # only so many layers are kept, evenly spaced
