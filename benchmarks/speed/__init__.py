"""`make bench`: this project against Transformers and Model Garden. docs/speed.md has the method."""
