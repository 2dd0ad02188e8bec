"""A run from start to end: the driver, the population manager, the budget and the checkpoints."""
