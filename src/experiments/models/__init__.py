"""The encoder, its tokenizer, and weights from elsewhere."""
