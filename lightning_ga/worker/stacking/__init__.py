"""Trains and scores same-shaped individuals together, through `torch.func` and the module's own steps."""
