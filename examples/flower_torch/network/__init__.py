"""A small PyTorch network that tells a disc from its surroundings."""
