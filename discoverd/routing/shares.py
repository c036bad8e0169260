"""Pure: says where a canary cannot get its percent."""

from collections import Counter

from discoverd.config.service import Canary
from discoverd.routing.routes import Routes
from discoverd.util.weights import Group, Shares

HAPROXY_MAX_WEIGHT = 256
SRV_TARGETS = 500  # about as many as fit into one answer, if the service has a long name
TOLERANCE = 0.1  # of a share


def shortfalls(routes: Routes, canary: Canary) -> list[str]:
    """One line for each way in which the traffic would differ from what the canary asks for."""
    groups: Counter[Group] = Counter()
    for (version, (priority, _, weight)), count in routes.by_version().items():
        groups[priority, canary.covers(version), weight] += count
    if not groups:
        return ["no instance is ready"]
    shares = Shares(groups, canary.percent)
    notes = _of_plain_lists(shares, canary) if shares.divided else _of_one_side(shares, canary)
    return notes + _of_srv(shares)


def _of_one_side(shares: Shares, canary: Canary) -> list[str]:
    _, takes_all, _ = next(iter(shares.weights))
    if canary.percent == (100 if takes_all else 0):
        return []
    stands_by = any(side != takes_all for _, side, _ in shares.counts)
    which = "ready instance of the first priority" if stands_by else "ready instance"
    if takes_all:
        return [f"every {which} is in the range {canary.version}, so it gets all the traffic"]
    return [f"no {which} is in the range {canary.version}, so it gets no traffic"]


def _of_plain_lists(shares: Shares, canary: Canary) -> list[str]:
    if shares.room(others := shares.others):
        return []
    return [
        f"beside {others} other(s), no canary instance fits into {canary.percent:g}% of a plain "
        "address list, so /addresses, DNS A and AAAA and a template's addresses leave it out"
    ]


def _of_srv(shares: Shares) -> list[str]:
    notes, carried = [], shares.up_to(HAPROXY_MAX_WEIGHT)
    if shares.error(carried) > TOLERANCE:
        part = shares.total({g: w for g, w in carried.items() if g[1]}) / shares.total(carried)
        notes.append(
            f"HAProxy's {HAPROXY_MAX_WEIGHT} to 1 cannot carry these shares: "
            f"over DNS SRV the canary gets {100 * part:.4g}%"
        )
    if shares.divided and (count := sum(map(shares.counts.__getitem__, carried))) > SRV_TARGETS:
        notes.append(f"{count} addresses may not fit into a DNS SRV answer, which skews the shares")
    return notes
