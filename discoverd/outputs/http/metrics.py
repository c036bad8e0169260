"""Prometheus metrics, read off the daemon at each scrape.

The lines are joined here, since the library takes five times as long over many services. Their
label values are names, which need no escaping.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

from aiohttp import web
lazy from prometheus_client import PROCESS_COLLECTOR, generate_latest  # 2 MB, once it is scraped

from discoverd.catalog.service import Service
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses, status
from discoverd.util import turns
from discoverd.v1.replies import KeyStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples = Iterable[tuple[str, Any]]  # labels, and a value or None


async def metrics(context: Context, _query: object, _request: object) -> web.StreamResponse:
    await status.count(context.catalog.services.values())
    parts = [generate_latest(PROCESS_COLLECTOR), *_of_daemon(context)]
    parts += await turns.collect(_of_services(context))
    return responses.in_parts(parts, {"Content-Type": CONTENT_TYPE})


def _of_daemon(context: Context) -> Iterator[bytes]:
    catalog, report = context.catalog, context.reports
    etcd, xds, state = report["etcd"](), report["xds"](), report["state"]()
    holds = catalog.claims.holds
    for name, text, value in (
        ("ready", "Whether /readyz answers 200", catalog.ready),
        ("etcd_connected", "Whether an etcd member answers", etcd.connected),
        ("etcd_revision", "The highest revision synced through", status.revision(catalog)),
        ("etcd_connections_total", "Connections made to etcd", etcd.connections),
        ("etcd_lists_total", "Lists of a prefix", etcd.lists),
        ("audit_repairs_total", "Lists forced by lost watch events", etcd.audit_repairs),
        ("lost_lease_holds_total", "Times that instances were held for lost leases", holds),
        ("watchers", "Streams, long polls and hooks", context.consumers.waiting),
        ("tasks", "Tasks on the event loop", len(asyncio.all_tasks())),
        ("xds_clients", "Connected xDS clients", xds.connected),
        ("xds_refusing_clients", "Those that refused their last update", xds.refusing),
        ("xds_nacks_total", "Updates that xDS clients refused", xds.nacks),
        ("state_save_failing", "Whether the last save failed", bool(state.error)),
        ("history_failing", "Whether events cannot be saved", bool(state.history_error)),
        ("reload_refused", "Whether the last reload was refused", bool(report["config"]().error)),
    ):
        yield _family(name, text, [("", value)])

    if "fleet" in report:
        fleet = report["fleet"]()
        yield _family("fleet_rules", "Rules in force", [("", len(fleet.rules))])
        yield _family("fleet_problems", "As /status lists them", [("", len(fleet.problems))])

    now = catalog.clock.now()
    patterns = [(f'{{pattern="{name}"}}', each) for name, each in catalog.roster.patterns.items()]
    samples: Samples = ((label, each.freshness.is_fresh(now)) for label, each in patterns)
    yield _family("pattern_fresh", "Whether etcd has confirmed its names", samples)
    samples = ((label, len(each.problems)) for label, each in patterns)
    yield _family("pattern_passed_over", "Names that are no service", samples)

    hooks = [(f'{{hook="{name}"}}', each) for name, each in report["hooks"]().items()]
    samples = ((label, bool(each.error)) for label, each in hooks)
    yield _family("hook_failing", "Whether the hook's last run failed", samples)
    yield _family("hook_runs_total", "Runs of the hook", ((label, h.runs) for label, h in hooks))
    samples = ((label, each.failures) for label, each in hooks)
    yield _family("hook_failures_total", "Failed runs of the hook", samples)


def _of_services(context: Context) -> Iterator[bytes]:
    services, now = list(context.catalog.services.values()), context.catalog.clock.now()
    gauges: list[tuple[str, str, Callable[[Service], object]]] = [
        ("known", "Whether the service has a set", lambda s: bool(s.whole.digest)),
        (
            "stale",
            "Whether the service's set is stale",
            lambda s: s.freshness.state(now) == "stale",
        ),
        ("age_seconds", "Time since etcd proved the set current", lambda s: s.freshness.age(now)),
        ("held", "Records held after a restore or lost leases", lambda s: len(s.table.held)),
    ]
    for name, text, read in gauges:
        now = context.catalog.clock.now()
        yield _family(
            f"service_{name}", text, ((f'{{service="{s.name}"}}', read(s)) for s in services)
        )
    yield _family("records", "Keys by what became of them", [])
    for kind in get_args(KeyStatus):
        known = (each for each in services if each.freshness.known)
        samples = (
            (f'{{service="{s.name}",status="{kind}"}}', s.table.counts.keys[kind]) for s in known
        )
        yield _lines("records", samples)


def _family(name: str, text: str, samples: Samples) -> bytes:
    kind = "counter" if name.endswith("_total") else "gauge"
    head = f"# HELP discoverd_{name} {text}\n# TYPE discoverd_{name} {kind}\n"
    return head.encode() + _lines(name, samples)


def _lines(name: str, samples: Samples) -> bytes:
    # Unknown is not zero.
    lines = [f"discoverd_{name}{labels} {float(v)}\n" for labels, v in samples if v is not None]
    return "".join(lines).encode()
