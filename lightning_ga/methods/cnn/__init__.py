"""Methods that evolve convolutional architectures: CGP-CNN and CoDeepNEAT."""
