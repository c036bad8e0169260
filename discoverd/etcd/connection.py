"""One gRPC channel to one etcd member, with its TLS and its login."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import grpc
import structlog
from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Invalid
from discoverd.etcd.errors import AuthDisabled, AuthError, Denied, EtcdError, Rewound, from_rpc
from discoverd.etcd.link import Link
from discoverd.model import KeyRange
from discoverd.util import files, tasks

Send = Callable[[Any], Awaitable[None]]  # cancelling it ends its stream

TIMEOUT = 60.0  # slow is not dead: the probe and the keepalive notice a dead member much sooner
HEDGE = 0.5  # how much later than usual an answer may be before the read is sent again

_OPTIONS = [
    # All four are needed to notice a frozen member. etcd punishes pings under 5 s apart.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    # A page of records, or the deletes of one lease, can pass the 4 MiB default.
    ("grpc.max_receive_message_length", -1),
    # The probe opens the window to many megabytes, and on a narrow link all else waits behind them.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A new channel must not inherit an old one's socket or backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # A name for several members must not always lead to the same, perhaps isolated, one.
    ("grpc.service_config", '{"loadBalancingConfig":[{"pick_first":{"shuffleAddressList":true}}]}'),
]
# Without this, a member that has lost its quorum keeps a watch open and silent.
_NEEDS_LEADER = (("hasleader", "true"),)

log = structlog.get_logger()


def check_files(config: EtcdConfig) -> None:
    """Name a missing or unusable file. gRPC would only say that it cannot connect."""
    if config.password_file:
        files.read_secret(config.password_file)
    files.require(config.ca_file, config.cert_file, config.key_file)
    context, name = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ca_file"
    try:
        if config.ca_file:
            context.load_verify_locations(config.ca_file)
        name = "cert_file or key_file"
        if config.cert_file:
            context.load_cert_chain(config.cert_file, config.key_file, password="")
    except OSError as error:
        raise Invalid(f"etcd: {name} is not a usable PEM file: {error.strerror}") from None


class Connection:
    """Certificates are read when it is made and the password at each login, so both can rotate."""

    def __init__(self, url: str, config: EtcdConfig) -> None:
        self.url = url
        self.cluster_id = 0
        self.link = Link()
        self.releases: dict[int, str] = {}  # by member id, of those whose status has been read
        self._revision = 0  # the highest that etcd has shown
        self._config = config
        scheme, _, target = url.partition("://")
        self._secure = scheme == "https"
        if self._secure:
            check_files(config)
            paths = (config.ca_file, config.key_file, config.cert_file)
            pems = (files.read_bytes(path) if path else None for path in paths)
            credentials = grpc.ssl_channel_credentials(*pems)
            self._channel = grpc.aio.secure_channel(f"dns:///{target}", credentials, _OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(f"dns:///{target}", _OPTIONS)
        # All now: making a stub on a closed channel hangs the process.
        self.kv = rpc.KVStub(self._channel)
        self.auth = rpc.AuthStub(self._channel)
        self.lease = rpc.LeaseStub(self._channel)
        self.cluster = rpc.ClusterStub(self._channel)
        self._watch = rpc.WatchStub(self._channel)
        self.maintenance = rpc.MaintenanceStub(self._channel)
        self._metadata: tuple[tuple[str, str], ...] = _NEEDS_LEADER
        self._login_lock = asyncio.Lock()
        self._logged_in_at = 0.0

    async def aclose(self) -> None:
        await self._channel.close()

    async def login(self) -> None:
        config, asked_at = self._config, time.monotonic()
        if not (config.user and config.password_file):
            return
        async with self._login_lock:
            if self._logged_in_at > asked_at:
                return  # calls that fail together share one login, which costs etcd a bcrypt
            request = rpc.AuthenticateRequest(
                name=config.user, password=files.read_secret(config.password_file)
            )
            try:
                reply = await self._call(self.auth.Authenticate, request, TIMEOUT, _NEEDS_LEADER)
                self._metadata = (*_NEEDS_LEADER, ("token", reply.token))
            except AuthDisabled:
                self._metadata = _NEEDS_LEADER
                log.warning("etcd has authentication switched off; going on without the user")
            self._logged_in_at = time.monotonic()

    async def call(self, method: Any, request: Any, timeout: float = TIMEOUT) -> Any:
        """Make a unary call."""
        return await self._logged_in(lambda: self._call(method, request, timeout, self._metadata))

    async def ask(self, method: Any, request: Any) -> Any:
        """The same for one that changes nothing, and so can be sent again if the answer is late."""
        return await self.persist(lambda _: self.call(method, request))

    async def grant(self, ttl: int, timeout: float = TIMEOUT) -> int:
        request = rpc.LeaseGrantRequest(TTL=ttl)
        return int((await self.call(self.lease.LeaseGrant, request, timeout)).ID)

    async def renew(self, lease: int) -> bool:
        """Return whether the lease still lives."""

        async def once() -> bool:
            request, started = rpc.LeaseKeepAliveRequest(ID=lease), time.monotonic()
            async with aclosing(self._stream(self.lease.LeaseKeepAlive, request)) as replies:
                reply = await anext(replies)
            self.link.answered(time.monotonic() - started)
            return bool(reply.TTL > 0)

        return await self._logged_in(once)

    async def identify(self, key: bytes) -> None:
        """Log in, see that the member has a quorum, and learn which cluster it belongs to."""
        await self.login()
        try:
            reply = await self.probe(key)
        except Denied:
            # etcd checks its quorum first, and tells anyone of a lease that is not there.
            reply = await self.call(self.lease.LeaseTimeToLive, rpc.LeaseTimeToLiveRequest())
        self.cluster_id = reply.header.cluster_id

    async def status(self) -> Any:
        """The member's release and raft index, or None. Some releases tell only root."""
        with suppress(EtcdError):
            reply = await self.ask(self.maintenance.Status, rpc.StatusRequest())
            self.releases[reply.header.member_id] = reply.version
            return reply
        return None

    async def probe(self, key: bytes) -> Any:
        """The cheapest read that tells etcd's revision."""
        started = time.monotonic()
        reply = await self.range(key=key, count_only=True)
        self.link.answered(time.monotonic() - started)
        return reply

    async def count(self, keys: KeyRange) -> Any:
        """It loads no value."""
        return await self.persist(
            lambda _: self.range(key=keys.start, range_end=keys.end, count_only=True)
        )

    async def range(self, **request: Any) -> Any:
        """A linearizable read: only a member with a quorum answers it."""
        return await self._read(self.kv.Range, rpc.RangeRequest(**request))

    async def ranges(self, requests: list[dict[str, Any]]) -> list[Any]:
        """Several such reads, at one revision."""
        reads = [{"request_range": each} for each in requests]
        reply = await self._read(self.kv.Txn, rpc.TxnRequest(success=reads))
        replies = [each.response_range for each in reply.responses]
        for each in replies:
            each.header.revision = reply.header.revision
        return replies

    async def _read(self, method: Any, request: Any) -> Any:
        known = self._revision
        reply = await self.call(method, request)
        # Behind a proxy the connection can outlive a restore.
        if reply.header.revision < known or self.cluster_id not in (0, reply.header.cluster_id):
            raise Rewound("etcd was restored or replaced")
        self.reached(reply.header.revision)
        return reply

    def reached(self, revision: int) -> None:
        """Note a revision that etcd has shown. No later read may be answered from before it."""
        self._revision = max(self._revision, revision)

    async def persist[T](self, read: Callable[[int], Awaitable[T]], usual: float = 0) -> T:
        """Read, and again whenever the answer is late. `usual` is the time that it last took.

        etcd's grpc-proxy hands requests to its members in turn, a frozen one included.
        """
        return await tasks.hedged(read, HEDGE + 3 * max(usual, self.link.latency), TIMEOUT)

    def watching(
        self, opened: Callable[[Send], None] = lambda _: None, **create: Any
    ) -> aclosing[AsyncGenerator[Any]]:
        """The replies of a new watch."""
        request = rpc.WatchRequest(create_request=create)
        return aclosing(self._stream(self._watch.Watch, request, opened))

    async def _stream(
        self, method: Any, request: Any, opened: Callable[[Send], None] = lambda _: None
    ) -> AsyncGenerator[Any]:
        """Send one request and yield the replies. The end of the stream is an error too."""
        call = method(metadata=self._metadata)

        async def send(request: Any) -> None:
            # If the write fails, the read says why.
            with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                await call.write(request)

        try:
            await send(request)
            opened(send)
            while (reply := await call.read()) is not grpc.aio.EOF:
                yield reply
                del reply  # it may be large, and the next far off
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self._secure) from None
        finally:
            call.cancel()
        raise EtcdError("etcd ended the stream")

    async def _logged_in[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        """After an auth error, log in and try once more."""
        had_token = self._metadata != _NEEDS_LEADER
        try:
            return await attempt()
        except AuthError as error:
            if had_token and isinstance(error, Denied):
                raise  # a new token would have the same permissions
        await self.login()
        return await attempt()

    async def _call(self, method: Any, request: Any, timeout: float, metadata: object) -> Any:
        try:
            return await method(request, timeout=timeout, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            raise from_rpc(error, self._secure) from None
