"""A trained model as the teacher of another."""
