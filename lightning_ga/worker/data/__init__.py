"""The user's loaders, as batches for training and for scoring."""
