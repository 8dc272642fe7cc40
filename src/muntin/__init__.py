"""Muntin: declare features once, keep them fresh from Kafka, serve them, and replay their history."""
