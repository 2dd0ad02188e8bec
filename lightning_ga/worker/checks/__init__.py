"""What the first worker finds out about the module before a run."""
