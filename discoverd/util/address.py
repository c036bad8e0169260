"""Parses `host:port` addresses into the one spelling that every output publishes."""

import ipaddress
import re

from discoverd.errors import Invalid, quoted

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_PORT = r"(?:[1-9][0-9]{0,3}|[1-5][0-9]{4})"
# Nearly every record holds this form, which needs no rewriting.
_is_plain = re.compile(rf"(?!0){_OCTET}\.{_OCTET}\.{_OCTET}\.{_OCTET}:{_PORT}").fullmatch
_is_name = re.compile(r"(?:(?!-)[a-z0-9_-]{1,63}(?<!-)(?:\.|\Z))+").fullmatch
# Resolvers read a name that ends in a number as an IPv4 address, in octal or hex too.
_ends_in_number = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.?\Z").search


def dialable(text: str, default_port: int | None = None) -> str:
    """Normalise an address that a client will connect to."""
    if _is_plain(text):
        return text
    host, port = parse(text, default_port)
    if host in ("0.0.0.0", "::") or port == 0:
        raise Invalid(f"address {quoted(text)} cannot be dialled: give the real host and port")
    return join(host, port)


def parse(text: str, default_port: int | None = None) -> tuple[str, int]:
    """Check any address, wildcards included, and return its normalised host and port."""
    host, colon, port = text.strip().lower().rpartition(":")
    if not colon or port.endswith("]"):
        if default_port is None:
            raise Invalid(f"address {quoted(text)} has no port")
        host, port = host + colon + port, str(default_port)
    if "/" in text:
        raise Invalid(f"address {quoted(text)} must be host:port, with no scheme or path")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise Invalid(f"address {quoted(text)} needs a port from 1 to 65535")
    try:
        return _host(host), int(port)
    except ValueError:
        raise Invalid(
            f"address {quoted(text)} needs a host name, an IPv4 address or an [IPv6] address"
        ) from None


def _host(host: str) -> str:
    if host.startswith("[") and host.endswith("]") and "%" not in host:
        ip = ipaddress.IPv6Address(host[1:-1])
        return str(ip.ipv4_mapped or ip)
    if len(host) <= 253 and _is_name(host) and not _ends_in_number(host):
        return host
    return str(ipaddress.IPv4Address(host))


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    """Take apart an address that is already normalised."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_ip(host: str) -> bool:
    """Tell an IP address from a name, in a host that is already normalised."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if is_ip(host) else host == "localhost"
