"""Parameters in, one tracked run or one answer out."""
