"""Immutable, sorted runs of pages: their format, and how they are written, read and scanned."""
