"""Methods that evolve the wiring of single neurons: NEAT, GNARL, EPNet and bit strings."""
