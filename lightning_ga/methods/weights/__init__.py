"""Methods that evolve the weights and settings of any module, and the single-network controls."""
