"""Reads an etcd once, and writes a config for the services that it recognises there."""
