"""Studies: their files, the search, and their results."""
