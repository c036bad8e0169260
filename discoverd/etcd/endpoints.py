"""Chooses the etcd member to talk to."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import structlog
from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Invalid, Unavailable
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import EtcdError
from discoverd.etcd.identity import Identity
from discoverd.util import tasks
from discoverd.util.backoff import Backoff

STAGGER = 0.25  # the head start of each member over the next
PATIENCE = 3.0  # for all endpoints to answer; a slower one is still heard afterwards
REDIAL = 1.0  # after this much silence a further connection is tried, and then ever less often
MAX_RETRY = 3.0  # for one endpoint: fresh within 5 s of etcd's return

Pace = Callable[[], Awaitable[None]]  # awaited before each dial but the first

log = structlog.get_logger()


def _give_up(reason: str) -> None:
    raise Unavailable(f"cannot read etcd: {reason}")


class Endpoints:
    """The configured seeds, which are never forgotten, and the members learnt from the cluster."""

    def __init__(self, config: EtcdConfig, cluster_id: int = 0) -> None:
        """`cluster_id` is the one that these endpoints settled on in an earlier run."""
        self._config = config
        self._learnt: list[str] = []
        self._logged: dict[str, int] = {}
        self.identity = Identity(self.urls, cluster_id)

    @property
    def urls(self) -> list[str]:
        urls = (*self._config.endpoints, *self._learnt)
        return list(dict.fromkeys(self._config.overrides.get(url, url) for url in urls))

    async def connect(
        self,
        key: bytes,
        report: Callable[[str], None] = _give_up,
        voting: Callable[[float], None] = lambda _seconds: None,
        pace: Pace | None = None,
    ) -> Connection:
        """Ask until a member of the right cluster answers a linearizable read of `key`.

        Attempts overlap, so dead members cost no time-outs. Their order is random, so daemons
        spread over the cluster. `report` is told why, whenever no member will do, and
        `voting` how long the others still have, whenever one has answered.

        A whole fleet does this to an etcd that is struggling, so it dials about once a second in
        all. With a `pace`, that is the caller's to decide.
        """
        urls, deadline = random.sample(self.urls, len(self.urls)), monotonic() + PATIENCE
        step = min(STAGGER, 2 * STAGGER / len(urls)) if self.identity.followed else 0
        answers: dict[str, Connection | str] = {}
        answered, chosen = asyncio.Event(), list[Connection]()

        async def keep_asking(url: str, delay: float) -> None:
            backoff = Backoff(0.1, 1.0 if pace else min(len(urls), MAX_RETRY))
            await asyncio.sleep(delay)
            while True:
                before = answers.get(url)
                answers[url] = await self._ask(url, key, pace)
                answered.set()
                if isinstance(before, Connection) and before not in chosen:
                    await before.aclose()
                await asyncio.sleep(REDIAL if isinstance(answers[url], Connection) else 0)
                await asyncio.sleep(backoff.next())
                if pace:
                    await pace()

        async def choose() -> None:
            while True:
                left = deadline - monotonic()
                await tasks.wait_for_event(answered, left if left > 0 else None)
                self._decide(waited := monotonic() >= deadline)
                opened = [a for url in urls if isinstance(a := answers.get(url), Connection)]
                for connection in opened:
                    if connection.cluster_id == self.identity.followed:
                        chosen.append(connection)
                        return
                if waited or (len(answers) == len(urls) and not opened):
                    report(self._why_none({url: answers.get(url) for url in sorted(urls)}))
                elif opened:
                    voting(deadline - monotonic())

        winner = None
        try:
            await tasks.race(choose(), *(keep_asking(url, n * step) for n, url in enumerate(urls)))
            (winner,) = chosen
            return winner
        finally:
            for answer in {*answers.values(), *chosen} - {winner}:
                if isinstance(answer, Connection):
                    await answer.aclose()

    async def survey(self, key: bytes) -> None:
        """Go on asking the endpoints that have not agreed. Raise if they overturn the choice."""
        followed = self.identity.followed

        async def keep_asking(url: str) -> None:
            backoff = Backoff(0.5, 5.0)
            while url in self.identity.doubtful:
                if isinstance(answer := await self._ask(url, key), Connection):
                    await answer.aclose()
                self._decide(waited=True)
                if self.identity.followed != followed:
                    raise EtcdError(f"the endpoints no longer agree on cluster {followed:x}")
                await asyncio.sleep(backoff.next())
            await asyncio.Future()

        await tasks.race(asyncio.Future(), *map(keep_asking, self.identity.doubtful))

    async def learn(self, connection: Connection) -> None:
        reply = await connection.ask(connection.cluster.MemberList, rpc.MemberListRequest())
        self._learnt = []
        for url in (*member.clientURLs for member in reply.members if not member.isLearner):
            with suppress(Invalid):  # a Unix socket, or plain HTTP where TLS is configured
                self._learnt.append(self._config.url(url))

    async def _ask(self, url: str, key: bytes, pace: Pace | None = None) -> Connection | str:
        """Return a working connection, or why there is none."""
        dialled: list[Connection] = []
        winner = None

        async def attempt(number: int) -> Connection:
            if number and pace:
                await pace()
            dialled.append(connection := Connection(url, self._config))
            try:
                await connection.identify(key)
            except BaseException:
                dialled.remove(connection)
                await connection.aclose()
                raise
            return connection

        try:
            winner = await tasks.hedged(attempt, REDIAL, PATIENCE)
        except Error as error:
            self.identity.miss(url)
            return str(error)
        finally:
            for connection in dialled:
                if connection is not winner:
                    await connection.aclose()
        self.identity.hear(url, winner.cluster_id)
        return winner

    def _decide(self, waited: bool) -> None:
        self.identity.decide(waited)
        strays = self.identity.strays if self.identity.followed else {}
        for url, cluster in strays.items() - self._logged.items():
            log.error(
                "an endpoint belongs to another cluster", endpoint=url, cluster=f"{cluster:x}"
            )
        self._logged = strays

    def _why_none(self, answers: dict[str, Connection | str | None]) -> str:
        def why(url: str, answer: Connection | str | None) -> str:
            if isinstance(answer, Connection):
                return f"{url} belongs to cluster {answer.cluster_id:x}"
            return f"{url}: {answer or 'no answer in time'}"

        reasons = "; ".join(why(url, answer) for url, answer in answers.items())
        if not self.identity.strays:
            return reasons
        if self.identity.followed:
            return f"no member of cluster {self.identity.followed:x} answers: {reasons}"
        return f"the endpoints belong to different clusters, and none has a majority: {reasons}"
