"""Finding and reading files, the feature cache, batching and packing."""
