"""A bare `host:port`, as go-zero writes it, or a URL."""

import re

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import NO_LABELS, Parsed, url_address
from discoverd.util import address

# A lease id that etcd chose is longer than a row's number or a time in milliseconds.
_go_zero_key = re.compile(r"(.+)/[1-9][0-9]{14,18}").fullmatch


def read(value: bytes, config: ServiceConfig) -> Parsed:
    found = value.decode("utf-8-sig", "replace").strip()
    if found.startswith(("{", '"', "[{", '["')):
        raise Invalid("the value is JSON, not a bare host:port")
    found = url_address(found)
    try:
        address.dialable(found, config.port)
    except Invalid as error:  # any text can be under the prefix, a password too
        raise Invalid(str(error).replace(f"address {quoted(found)}", "the value")) from None
    return found, "", "", "", NO_LABELS, DEFAULT_WEIGHT, 0


def wrote(key: str, value: bytes) -> bool:
    if not (named := _go_zero_key(key)) or len(value) > 300:
        return False
    host, _ = address.split(address.dialable(value.decode(errors="replace")))
    # One word and a number, such as `user:1234`, could be anything.
    return "." in host or ":" in host or host == "localhost" or named[1].endswith("rpc")
