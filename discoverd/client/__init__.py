"""A typed client for the daemon's gRPC API. It imports nothing of the server."""

from discoverd.client.aio import AsyncClient
from discoverd.client.follower import View
from discoverd.client.local import LocalView, NoInstances
from discoverd.client.sync import Client
from discoverd.client.values import AddressSet, Canary, Instance
from discoverd.errors import Error, Invalid, NotFound, TooMany, Unavailable

__all__ = [
    "AddressSet",
    "AsyncClient",
    "Canary",
    "Client",
    "Error",
    "Instance",
    "Invalid",
    "LocalView",
    "NoInstances",
    "NotFound",
    "TooMany",
    "Unavailable",
    "View",
]
