"""Runs discoverd beside real peers on loopback, and prints Markdown tables."""

import os
import resource
import sys

from discoverd.util import process

process.tame_grpc()

from bench import (  # noqa: E402
    audits,
    balancers,
    churn,
    client,
    disk,
    fleet,
    footprint,
    latency,
    lookups,
    page,
    register,
    rules,
    scale,
    scan,
    throughput,
    wide,
)
from bench.rig import LOAD_CORE, Rig, table  # noqa: E402

TABLES = [
    (
        ["Work", "discoverd", "Peer", "Ratio", "Also measured"],
        [
            throughput.polling,
            latency.one,
            latency.many,
            lookups.dns_srv,
            lookups.dns_wide,
            throughput.grpc_get,
        ],
    ),
    (None, [footprint.large, footprint.idle, churn.churn]),
    (["Work", "Set of 100", "Set of 100,000", "The same with a canary"], [wide.by_size]),
    (["Work", "Set of 100", "Set of 100,000"], [client.client]),
    (["Work", "Result"], [wide.shapes, wide.formats, wide.stalls, wide.commands, wide.million]),
    (["Work", "Result"], [disk.disk]),
    (["Work", "Result"], [scan.scan, register.register, page.page]),
    (["Work", "Result"], [scale.pattern, scale.filters, scale.history, rules.rules, rules.held]),
    (["Program", "Median", "Worst"], [balancers.balancers]),
    (["Work", "Result"], [audits.other_keys, fleet.receipt, fleet.fleet, fleet.grpc_proxy]),
]


def main(wanted):
    names = [section.__name__ for _, sections in TABLES for section in sections]
    if set(wanted) - set(names):
        sys.exit(f"sections: {' '.join(names)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    os.sched_setaffinity(0, {LOAD_CORE})
    for titles, sections in TABLES:
        chosen = [section for section in sections if section.__name__ in (wanted or names)]
        if chosen and titles:
            print(f"\n{table(titles)}\n{table(['---'] * len(titles))}")
        for section in chosen:
            with Rig() as rig:
                for row in section(rig):
                    print(table(row), flush=True)


main(sys.argv[1:])
