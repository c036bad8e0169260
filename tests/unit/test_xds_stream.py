"""An ADS stream in the orders of events that a real connection cannot be made to produce."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest, DiscoveryResponse

from discoverd.delivery.consumers import Consumers
from discoverd.outputs.xds import resources
from discoverd.outputs.xds.resources import EDS, LDS
from discoverd.outputs.xds.stream import ADS, Stream
from discoverd.routing.router import Router
from discoverd.util import turns
from discoverd.util.tasks import Supervisor
from tests.support.ads import assignments
from tests.support.catalog import record
from tests.support.saving import World


class Client:
    """It stands in for the gRPC call too."""

    def __init__(self):
        self.requests, self.responses = asyncio.Queue(), asyncio.Queue()

    def ask(self, type_url, *names, nonce=""):
        request = DiscoveryRequest(type_url=type_url, resource_names=names, response_nonce=nonce)
        self.requests.put_nowait(request.SerializeToString())

    async def next(self):
        return await asyncio.wait_for(self.responses.get(), 30)

    async def sent(self):
        while True:
            yield await self.requests.get()

    async def write(self, message):
        self.responses.put_nowait(DiscoveryResponse.FromString(message))

    def peer(self):
        return "unix:"

    def invocation_metadata(self):
        return ()


@asynccontextmanager
async def connected(world):
    async with aclosing(Supervisor()) as supervisor:
        router, client = Router(supervisor), Client()
        consumers = Consumers(world.catalog, router, world.config)
        context = SimpleNamespace(catalog=world.catalog, router=router, consumers=consumers)
        supervisor.spawn(Stream(context, client, consumers.subscribe(ADS, "")).run(client.sent()))
        yield client


async def test_a_run_of_new_services_holds_up_no_change(tmp_path):
    world = World(tmp_path)
    async with connected(world) as client:
        client.ask(EDS, "listed", "missing")
        client.ask(EDS, "listed", "missing", nonce=(await client.next()).nonce)
        for n in range(200):
            world.write(record(f"new-{n}/1"), record("listed/1"))
            await asyncio.sleep(0)
        assert assignments(client.responses.get_nowait()) == {"listed": [(1, "HEALTHY")]}


async def test_a_client_that_leaves_while_its_answer_is_built_is_sent_none(tmp_path, monkeypatch):
    """grpc-java would not acknowledge it, and so never get another."""
    building, build = asyncio.Event(), resources.listener
    monkeypatch.setattr(resources, "listener", lambda name: building.set() or build(name))
    monkeypatch.setattr(turns, "TURN", -1)
    async with connected(World(tmp_path, ["a/1", "b/1"])) as client:
        client.ask(LDS, "a", "b")
        await building.wait()
        client.ask(LDS)
        client.ask(EDS, "a")
        assert (await client.next()).type_url == EDS
        client.ask(LDS, "a")
        assert [each.value for each in (await client.next()).resources] == [build("a")]
