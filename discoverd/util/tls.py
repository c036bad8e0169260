"""How discoverd's HTTP clients check a server's certificate."""

import ssl
from pathlib import Path


def client_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Like curl and gRPC, it accepts a CA that states no key usage, as openssl makes them."""
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
