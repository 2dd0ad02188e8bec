"""MLflow as a mirror of the run folder. Only `mirror` imports it, in a process of its own."""
