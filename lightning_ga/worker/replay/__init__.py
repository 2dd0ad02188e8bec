"""Trains several individuals at once on one GPU, each by replaying a CUDA graph of the module's own step."""
