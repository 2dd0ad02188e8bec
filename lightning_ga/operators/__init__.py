"""Selection, crossover and mutation. An operator is any callable with the signature named in its file."""
