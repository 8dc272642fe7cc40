"""History on Kafka: reading a topic's past, and the jobs that a command hands to a fleet over its replay topic."""
