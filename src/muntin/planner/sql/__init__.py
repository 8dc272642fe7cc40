"""The SQL form of a pipeline: statements that make the same declarations as Python does."""
