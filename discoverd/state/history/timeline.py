"""Pure: a service's ready instances and its freshness, over time."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from discoverd.state.history.entry import EVERY
from discoverd.v1.incidents import Level, Timeline

BUCKETS = 130  # each keeps three levels at most


def timeline(
    counts: Iterable[tuple[float, dict[str, int] | None]],
    flips: Iterable[tuple[float, str, str]],
    start: float,
    end: float,
) -> Timeline:
    steps: list[tuple[float, Any, Any]] = [*((time, "", ready) for time, ready in counts), *flips]
    levels, ready, stale, running = [Level(start, None, False)], None, False, True
    for time, scope, value in sorted(steps, key=itemgetter(0)):
        if scope:
            stale, running = value == "stale", scope != EVERY
        else:
            ready, running = value, True
        level = Level(max(start, time), ready if running else None, stale)
        if level.time <= levels[-1].time:
            levels[-1] = level
        elif (level.ready, level.stale) != (levels[-1].ready, levels[-1].stale):
            levels.append(level)
    if len(levels) <= 3 * BUCKETS:
        return Timeline(start, end, levels, False)
    width, kept = (end - start) / BUCKETS, levels[:1]
    for _, close in groupby(levels[1:], lambda each: (each.time - start) // width):
        bucket = list(close)
        lowest = min(bucket, key=lambda each: sum(each.ready.values()) if each.ready else 0)
        worst = max(bucket, key=lambda each: each.stale)
        kept += [e for e in bucket if e is lowest or e is worst or e is bucket[-1]]
    return Timeline(start, end, kept, True)
