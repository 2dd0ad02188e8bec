"""Records, settings and plumbing that every other package may use."""
