"""Declarations to a plan, one small rule at a time."""
