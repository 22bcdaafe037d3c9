# The task's small built-in data (model-written), to try any configuration offline.
sample: true
