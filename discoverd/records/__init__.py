"""Pure: one etcd record in, an instance or the reason against it out.

To add a format, write a module with a `read` function, list it in `reader.FORMATS`, and name it
in `ServiceConfig.format`.
"""
