"""From rows to answers and scores, over any engine."""
