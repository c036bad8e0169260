"""Registers a service in etcd for as long as it runs."""

from discoverd.config.schema import EtcdConfig
from discoverd.register.registration import Registration
from discoverd.util.http_client import Api

__all__ = ["Api", "EtcdConfig", "Registration"]
