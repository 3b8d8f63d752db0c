"""The packed encoder and the training loop."""
