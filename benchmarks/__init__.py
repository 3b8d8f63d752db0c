"""Each row runs fsqa and its baseline in turn, on real data. See `python -m benchmarks --help`."""
