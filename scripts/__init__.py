"""Development tools that the Makefile, the tests and the benchmarks share."""
