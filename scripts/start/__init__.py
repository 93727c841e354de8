"""Makes the ranker's and the calibrator's shipped start: `python -m scripts.start --help`."""
