"""Prometheus metrics, read off the daemon's status at each scrape."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from discoverd.catalog.explain import STATUSES
from discoverd.outputs.context import Context
from discoverd.outputs.http.query import Query
from discoverd.outputs.http.status import status
from discoverd.v1.replies import FleetStatus


async def metrics(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    content_type = "text/plain; version=0.0.4; charset=utf-8"
    body = generate_latest(_Metrics(context))
    return web.Response(body=body, headers={"Content-Type": content_type})


class _Metrics(Collector):
    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        yield from PROCESS_COLLECTOR.collect()
        now = status(self._context)
        etcd, xds = now.etcd, now.xds
        holds = sum(service.lost_lease_holds for service in now.services.values())
        for name, text, value in (
            ("ready", "Whether /readyz answers 200", now.ready),
            ("etcd_connected", "Whether an etcd member answers", etcd.connected),
            ("etcd_revision", "The highest revision synced through", now.revision),
            ("etcd_connections_total", "Connections made to etcd", etcd.connections),
            ("etcd_lists_total", "Lists of a prefix", etcd.lists),
            ("audit_repairs_total", "Lists forced by lost watch events", etcd.audit_repairs),
            ("lost_lease_holds_total", "Times that instances were held for lost leases", holds),
            ("watchers", "Streams, long polls and hooks", self._context.consumers.waiting),
            ("tasks", "Tasks on the event loop", len(asyncio.all_tasks())),
            ("xds_clients", "Connected xDS clients", xds.connected),
            ("xds_nacks_total", "Updates that xDS clients refused", xds.nacks),
            ("state_save_failing", "Whether the last save failed", bool(now.state.error)),
            ("history_failing", "Whether events cannot be saved", bool(now.state.history_error)),
            ("reload_refused", "Whether the last reload was refused", bool(now.config.error)),
        ):
            yield _family(name, text, [], [([], value)])

        if isinstance(fleet := now.fleet, FleetStatus):
            yield _family("fleet_rules", "Rules in force", [], [([], len(fleet.rules))])
            yield _family(
                "fleet_problems", "As /status lists them", [], [([], len(fleet.problems))]
            )

        services = now.services.items()
        for name, text, read in (
            ("known", "Whether the service has a set", lambda s: s.digest is not None),
            ("stale", "Whether the service's set is stale", lambda s: s.stale),
            ("age_seconds", "Time since etcd proved the set current", lambda s: s.age_seconds),
            ("held", "Records held after a restore or lost leases", lambda s: s.held),
        ):
            samples = (([service], read(each)) for service, each in services)
            yield _family(f"service_{name}", text, ["service"], samples)
        samples = (
            ([name, kind], getattr(each, kind)) for name, each in services for kind in STATUSES
        )
        yield _family("records", "Keys by what became of them", ["service", "status"], samples)

        samples = (([name], each.state == "fresh") for name, each in now.patterns.items())
        yield _family("pattern_fresh", "Whether etcd has confirmed its names", ["pattern"], samples)
        samples = (([name], each.passed_over) for name, each in now.patterns.items())
        yield _family("pattern_passed_over", "Names that are no service", ["pattern"], samples)

        for name, text, field in (
            ("failing", "Whether the hook's last run failed", "error"),
            ("runs_total", "Runs of the hook", "runs"),
            ("failures_total", "Failed runs of the hook", "failures"),
        ):
            values = ((hook, getattr(each, field)) for hook, each in now.hooks.items())
            samples = (([hook], bool(v) if field == "error" else v) for hook, v in values)
            yield _family(f"hook_{name}", text, ["hook"], samples)


def _family(
    name: str, text: str, labels: list[str], samples: Iterable[tuple[list[str], Any]]
) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"discoverd_{name}", text, labels=labels)
    for values, value in samples:
        if value is not None:  # unknown is not zero
            family.add_metric(values, float(value))
    return family
