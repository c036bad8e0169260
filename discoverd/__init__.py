"""discoverd: etcd session records in, versioned address sets out."""

__version__ = "0.1.0"
