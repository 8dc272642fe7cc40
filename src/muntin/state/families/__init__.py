"""The few kinds of accumulator that every aggregate is built from."""
