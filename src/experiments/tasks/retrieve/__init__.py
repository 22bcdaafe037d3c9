"""Search: a sentence encoder, fused with BM25, finds the passages of a corpus that suit a query."""
