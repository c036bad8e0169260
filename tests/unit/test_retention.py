"""What has left a set is freed, even if nobody reads that set again."""

import asyncio
import gc
import sys
import weakref
from contextlib import suppress

import pytest

from discoverd.catalog.roster import Remembered
from discoverd.catalog.views import IDLE
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.model import Batch
from discoverd.outputs.http import handlers
from discoverd.routing.router import Router
from discoverd.util import tasks
from tests.support.catalog import KEYS, finish, listed, record


def delete_and_wait(catalog):
    catalog.apply(Batch(KEYS, {b"s/1": None}, 2))
    catalog.clock.run(IDLE + 1)
    finish(catalog.sweep())


def reload(catalog):
    config = Config(services={"s": ServiceConfig(prefix="s", min_version="0.1.0")})
    finish(catalog.configure(config, Remembered()))


@pytest.mark.parametrize("change", [delete_and_wait, reload])
@pytest.mark.parametrize("filter_", [NO_FILTER, Filter.of("1.0.0")], ids=["whole", "filtered"])
def test_a_view_lets_go_of_old_instances(filter_, change):
    catalog = listed([record("1")])
    view = catalog.view("s", filter_)
    catalog.views.pin(view)
    instance = Router(tasks.Supervisor()).published(view).ready()[0].instance
    change(catalog)
    gc.collect()
    unshared = object()
    assert sys.getrefcount(instance) == sys.getrefcount(unshared)


@pytest.mark.parametrize(
    "run",
    [lambda work: tasks.race(work()), lambda work: tasks.hedged(work, 60, 60)],
    ids=["race", "hedged"],
)
async def test_work_that_has_failed_is_freed_with_no_collection(run):
    kept = weakref.WeakSet()

    class Large:
        pass

    async def fail(*_):
        kept.add(_large := Large())
        raise KeyError

    gc.disable()
    try:
        with suppress(KeyError):
            await run(fail)
        await asyncio.sleep(0)
        assert not kept
    finally:
        gc.enable()


def test_only_recent_and_short_urls_are_remembered():
    kept = handlers.Handlers()
    for second in range(1000):
        kept.remember(f"/?after={second}", print, second)
        assert f"/?after={second}" in kept
        assert len(kept) <= handlers.LIFE + 1
    kept.remember(long := "/" * 8000, print, 1000)
    assert long not in kept
