"""The papers' tables and our benchmarks, one command each: `python -m experiments.table1 --help`."""
