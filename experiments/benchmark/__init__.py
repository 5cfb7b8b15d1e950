"""The library's default settings against plain Keras: `python -m experiments.benchmark --help`."""
