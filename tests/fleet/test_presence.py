"""A sidecar notes on the roster which others have fallen silent."""

from contextlib import aclosing
from unittest import mock

from discoverd.config.schema import EtcdConfig
from discoverd.fleet.layout import Layout, under
from discoverd.fleet.presence import Presence
from discoverd.util import tasks
from discoverd.util.clock import Clock


async def test_it_stops_when_the_roster_has_changed_under_it(etcd):
    """Or each that looks during a common reconnect would try a write for every other."""
    entries = {f"d/roster/known/{n}": '{"format":1}' for n in range(20)}
    etcd.load(entries)
    config, layout = EtcdConfig(endpoints=[etcd.address]), Layout("d/")
    presence = Presence(config, layout, "a", "run", mock.AsyncMock(), mock.AsyncMock(), Clock())
    transact, calls = presence.key.transact, []

    async def overtaken(**request):
        calls.append(reply := await transact(**request))
        etcd.load(entries)
        return reply

    presence.key.transact = overtaken
    async with aclosing(tasks.Supervisor()) as supervisor:
        supervisor.spawn(presence.key.keep())
        await presence._sweep_once([under(layout.roster)])
    assert len(calls) == 2
