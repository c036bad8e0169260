"""Turns etcd's and gRPC's errors into typed ones that name the cause."""

import re

import grpc

from discoverd.errors import Error


class EtcdError(Error):
    """The connection cannot be trusted any more."""


class AuthError(EtcdError):
    """etcd does not accept the token. A new login may help."""


class Denied(AuthError):
    """The user may not touch these keys."""


class AuthDisabled(EtcdError):
    """A login was tried on an etcd that has authentication switched off."""


class Compacted(EtcdError):
    """The revision asked for is gone."""


class Rewound(EtcdError):
    """etcd has been restored or replaced while the connection lasted."""


class LeaseLost(EtcdError):
    """The lease has expired, or etcd has forgotten it."""


class NoSpace(EtcdError):
    """etcd takes no puts and grants no leases. Deletes and renewals still work."""


# etcd's status codes differ between releases; these phrases do not.
_CAUSES: list[tuple[str, type[EtcdError], str]] = [
    (
        "etcdserver: permission denied",
        Denied,
        "permission denied: the etcd user may not use these keys",
    ),
    ("authentication failed", EtcdError, "authentication failed: wrong user or password"),
    ("authentication is not enabled", AuthDisabled, "authentication is not enabled"),
    ("user name is empty", AuthError, "authentication required: set user and password_file"),
    ("invalid auth token|revision .* is old", AuthError, "the auth token has expired"),
    ("has been compacted", Compacted, "the revision has been compacted"),
    ("lease not found", LeaseLost, "the lease is gone"),
    ("database space exceeded", NoSpace, "etcd is out of space"),
    ("no leader", EtcdError, "the member has no leader"),
    ("connection refused", EtcdError, "connection refused"),
    ("deadline exceeded", EtcdError, "no answer in time"),
    ("wrong_version_number", EtcdError, "TLS handshake failed: this endpoint does not speak TLS"),
    (
        "certificate_verify_failed|hostname verification|peer name",
        EtcdError,
        "TLS: etcd's certificate is not trusted; check ca_file and the host name ({})",
    ),
    ("ssl|tls|certificate", EtcdError, "TLS handshake failed; check the certificates ({})"),
]


def from_text(text: str) -> EtcdError:
    for pattern, kind, message in _CAUSES:
        if re.search(pattern, text, re.IGNORECASE):
            return kind(message.format(text.rpartition("last error: ")[2]))
    return EtcdError(text)


def from_rpc(error: grpc.aio.AioRpcError, secure: bool) -> EtcdError:
    text = error.details() or error.code().name
    if re.search(
        "failed to connect.*(closed|reset|broken pipe|handshake|unwrap)", text, re.I | re.S
    ):
        typed = from_text(text)
        if str(typed) == text:
            # In TLS 1.3 a refused client certificate shows only as a hang-up.
            hint = "a client certificate that it trusts" if secure else "TLS (https://, ca_file)"
            return EtcdError(f"etcd hung up while connecting; it may require {hint}")
    return from_text(text)
