"""The ADS service. It imports the xDS protos only when a client arrives, as they are optional."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from itertools import islice

import grpc

from discoverd.outputs.context import Context
from discoverd.outputs.grpc_calls import Call, Methods, streaming
from discoverd.v1.replies import XdsStatus
lazy from discoverd.outputs.xds.stream import ADS, Stream

NAME = "envoy.service.discovery.v3.AggregatedDiscoveryService"
MISSING = "xDS needs its protos: install discoverd with its extra, as in `pip install '.[xds]'`"


@asynccontextmanager
async def serve(context: Context) -> AsyncGenerator[None]:
    ads = _Ads(context)
    context.grpc_services[NAME] = ads.methods()
    context.reports["xds"] = ads.status
    yield


class _Ads:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._available = bool(find_spec("envoy") and find_spec("envoy.service"))
        self._streams: set[Stream] = set()
        self._past_nacks = 0

    def methods(self) -> Methods:
        return {"StreamAggregatedResources": grpc.stream_stream_rpc_method_handler(self._serve)}

    def status(self) -> XdsStatus:
        return XdsStatus(
            available=self._available,
            error=None if self._available else MISSING,
            connected=len(self._streams),
            refusing=sum(stream.is_refusing for stream in self._streams),
            nacks=self._past_nacks + sum(stream.nacks for stream in self._streams),
            clients=[stream.status() for stream in islice(self._streams, 200)],
        )

    async def _serve(self, requests: AsyncIterator[bytes], call: Call) -> None:
        if not self._available:
            await call.abort(grpc.StatusCode.UNIMPLEMENTED, MISSING)

        async with streaming(call, self._context.consumers):
            with self._context.consumers.subscribe(ADS, "") as subscription:
                self._streams.add(stream := Stream(self._context, call, subscription))
                try:
                    await stream.run(requests)
                finally:
                    self._streams.remove(stream)
                    self._past_nacks += stream.nacks
