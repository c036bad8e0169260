"""Registers a service in etcd for as long as it runs."""

from discoverd.api import Api
from discoverd.config.schema import EtcdConfig
from discoverd.register.registration import Registration

__all__ = ["Api", "EtcdConfig", "Registration"]
