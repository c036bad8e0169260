"""Offers the last run's records to this one, as far as they fit its config."""

from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from discoverd.catalog.freshness import Saved
from discoverd.catalog.roster import Remembered
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.state.journal import Journal
from discoverd.state.layout import Entry, State, Stored, fold
from discoverd.state.store import Store
from discoverd.util.clock import Clock

FILE = "records"
CLOCK_SLACK = 60.0  # state from further in the future than this has an age that nobody knows

log = structlog.get_logger()


def read(store: Store) -> State | None:
    return Journal(store, FILE).load(Entry, fold, State)


def load(store: Store, config: Config, clock: Clock) -> tuple[State, Remembered]:
    """The last run's state, and what of it fits this config, with times by `clock`."""
    endpoints, now, unix = sorted(config.etcd.endpoints), clock.now(), clock.unix()
    state = read(store) or State(endpoints, 0, {})
    if state.endpoints != endpoints:
        log.info("saved state ignored", reason="other endpoints")
        state = State(endpoints, state.last_version, {})
    then = unix - state.epoch  # this moment, by the clock of the run that saved

    def usable(stored: Stored, wanted: Mapping[str, ServiceConfig]) -> dict[str, Saved]:
        result = {}
        for name in stored.keys() & wanted.keys():
            key_range, saved = stored[name]
            if key_range != wanted[name].key_range:
                log.info("saved state ignored", name=name, reason="another prefix")
            elif not -CLOCK_SLACK < then - saved.proved_at < config.state.max_age:
                log.info("saved state ignored", name=name, reason="older than state.max_age")
            else:
                saved.proved_at = min(saved.proved_at, then)
                result[name] = _shift(saved, now - then)
        return result

    # Names outlast max_age, so that an empty service does not turn into a missing one.
    configured = {name.lower() for name in config.services}
    found = {
        name: each
        for name, each in state.found.items()
        if (pattern := config.patterns.get(each.pattern))
        and pattern.name_of(each.segment) == name
        and pattern.key_range == state.patterns.get(each.pattern, [None])[0]
        and name.lower() not in configured
    }
    settings = {n: config.patterns[f.pattern].service(f.segment) for n, f in found.items()}
    services = usable(state.services, settings | config.services)
    # A pattern that now names its services otherwise does not know them.
    dropped = state.found.keys() - found.keys()
    renamed = {state.found[name].pattern for name in dropped if name.lower() not in configured}
    patterns = {name: each for name, each in config.patterns.items() if name not in renamed}
    return state, Remembered(services, usable(state.patterns, patterns), found)


def _shift(saved: Saved, offset: float) -> Saved:
    return replace(
        saved,
        proved_at=saved.proved_at + offset,
        hold_until=saved.hold_until + offset,
        lost={key: until + offset for key, until in saved.lost.items()},
        recent=[(record, left_at + offset) for record, left_at in saved.recent],
    )
