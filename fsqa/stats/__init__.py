"""Intervals, paired comparisons and the correction for selection bias."""
