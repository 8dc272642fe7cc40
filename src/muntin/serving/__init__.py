"""Read plans, HTTP and the client."""
