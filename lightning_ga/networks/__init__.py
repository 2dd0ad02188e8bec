"""How a state dict divides into layers and units."""
