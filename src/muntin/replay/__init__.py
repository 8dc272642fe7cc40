"""History in (key, time) order: point-in-time simulation and cold starts."""
