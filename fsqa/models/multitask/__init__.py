"""One encoder with a head per classification or regression task."""
