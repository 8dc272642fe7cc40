"""A key's partition without the engine, whose kernel for it would bring NumPy and Numba into a client.

A test holds the two equal. A mistake here could only cost a hop, since any worker answers for any key.
"""

from collections.abc import Sequence


def partition_of(key: Sequence[object], partitions: int) -> int:
    """Kafka's default partitioner over the key's text, which is right for parts that are text or integers."""
    if partitions == 1:
        return 0
    from aiokafka.partitioner import murmur2  # Only a fleet's client pays for this import.

    return (murmur2("\0".join(map(str, key)).encode(errors="replace")) & 0x7FFFFFFF) % partitions
