"""The ADS service. It imports the xDS protos only when a client arrives, as they are optional."""

from collections.abc import AsyncIterator
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING, Any

import grpc

from discoverd.hub.context import Context
from discoverd.outputs.grpc_calls import Call, Methods, streaming

if TYPE_CHECKING:
    from discoverd.outputs.xds.stream import Stream

NAME = "envoy.service.discovery.v3.AggregatedDiscoveryService"
MISSING = "xDS needs its protos: install discoverd with its extra, as in `pip install '.[xds]'`"


class Ads:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._available = bool(find_spec("envoy") and find_spec("envoy.service"))
        self._streams: set[Stream] = set()
        self._past_nacks = 0

    def methods(self) -> Methods:
        return {"StreamAggregatedResources": grpc.stream_stream_rpc_method_handler(self._serve)}

    def status(self) -> dict[str, Any]:
        return {
            "available": self._available,
            "error": None if self._available else MISSING,
            "connected": len(self._streams),
            "nacks": self._past_nacks + sum(stream.nacks for stream in self._streams),
            "clients": [stream.status() for stream in islice(self._streams, 200)],
        }

    async def _serve(self, requests: AsyncIterator[bytes], call: Call) -> None:
        if not self._available:
            await call.abort(grpc.StatusCode.UNIMPLEMENTED, MISSING)
        from discoverd.outputs.xds.stream import Stream

        self._streams.add(stream := Stream(self._context, call))
        try:
            async with streaming(call):
                await stream.run(requests)
        finally:
            self._streams.remove(stream)
            self._past_nacks += stream.nacks
