"""What the benchmarks share: the workload, timing, the peers' environments and the report."""
