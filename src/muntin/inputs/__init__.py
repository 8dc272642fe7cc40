"""Files, frames and messages to typed columns."""
