"""Panes, sketches, kernels and storage. Knows nothing of Kafka."""
