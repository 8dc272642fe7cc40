"""Muntin beside its peers. Each module here is one benchmark; `python -m benchmarks` runs them."""
