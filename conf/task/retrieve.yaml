# @package _global_
defaults:
  - override /model: minilm
task:
  _target_: retrieve
  max_length: 512 # a sentence encoder's own limit holds if it is lower
  eval_max_length: null # null: max_length
  queries: null # a table of the texts of the queries that qrels name; null: the one beside them
  query_prompt: null # null: the model's own
  passage_prompt: null
  positives: 2 # at most so many of a query's relevant documents are trained on
  negatives: 1 # hard ones for each of those, besides the step's other passages
  temperature: null # null: 0.05 for cosines, 1 for dot products
  bm25_weight: null # null: chosen on validation queries, or 0.5 without any
  reranker: null # a cross-encoder that orders the best passages again
  top_candidates: 20 # how many of them
trainer:
  epochs: 1
suggested:
  # A preset's own values are for a new head, and would make a sentence encoder forget.
  model_lr: 3.0e-5
  model_batch_size: 16
