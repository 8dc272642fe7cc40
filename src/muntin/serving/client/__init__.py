"""`mt.Client`: the embedded store's calls, against a server or a fleet. `asynchronous` has the same for asyncio."""

from muntin.serving.client.blocking import Client

__all__ = ["Client"]
