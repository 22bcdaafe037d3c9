# @package _global_
defaults:
  - override /model: bert_large_squad
task:
  _target_: nq
  max_length: 512
  eval_max_length: null # null: max_length
  loss: cross_entropy # or focal, or the dotted path of your own
  label_smoothing: 0.0
  doc_stride: 128 # the step between windows, not their overlap
  max_query_length: 64
  max_answer_length: 30
  max_contexts: null # null: all of your own page, and 48 of NQ's records
  max_position: 50
  skip_nested_contexts: true
  include_unknowns: null # share of the training windows without an answer that is kept; null: by the kind of page
  ranker: null # a cross-encoder that orders all of a page's candidates
  top_candidates: 4 # how many of its best are read
  retriever: sentence-transformers/all-MiniLM-L6-v2 # searches data.corpus, beside BM25
  retrieved: 20 # how many of its best passages the ranker gets
  by_question: false # holds out whole questions, and not whole pages
trainer:
  epochs: 1
suggested:
  task_lr: 3.0e-5
