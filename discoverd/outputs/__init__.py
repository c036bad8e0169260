"""The outputs. None knows etcd or another output.

Each has a `serve(context)`, an async context manager that is listed in `daemon.OUTPUTS`.
"""
