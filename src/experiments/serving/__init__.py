"""`mode=serve`: a trained model behind HTTP."""
