"""Pure: one etcd record in, an instance or the reason against it out.

To add a format, write a module that fits `formats.Format`, list it in `formats.JSON_FORMATS`, and
name it in `ServiceConfig.format`.
"""
