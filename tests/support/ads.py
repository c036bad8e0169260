"""An ADS client that sends exactly what a test tells it to."""

import queue

from envoy.config.core.v3.health_check_pb2 import HealthStatus
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.service.discovery.v3.ads_pb2_grpc import AggregatedDiscoveryServiceStub
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest

from tests.support.daemon import Incoming


class Ads(Incoming):
    def __init__(self, daemon, node="tester"):
        self._node, self._requests, self._names = node, queue.Queue(), {}
        stub = AggregatedDiscoveryServiceStub(daemon.channel)
        call = stub.StreamAggregatedResources(iter(self._requests.get, None))
        call.add_callback(lambda: self._requests.put(None))
        super().__init__(call, call.cancel)

    def ask(self, type_url, *names, **fields):
        self._names[type_url] = names
        self._requests.put(
            DiscoveryRequest(
                node={"id": self._node}, type_url=type_url, resource_names=names, **fields
            )
        )

    def answer(self, response, error=None):
        self.ask(
            response.type_url,
            *self._names[response.type_url],
            response_nonce=response.nonce,
            error_detail=error and {"message": error},
        )
        return response


def assignments(response):
    """Each cluster's ports, and the health of each."""
    found = {}
    for resource in response.resources:
        assignment = ClusterLoadAssignment.FromString(resource.value)
        found[assignment.cluster_name] = [
            (each.endpoint.address.socket_address.port_value, HealthStatus.Name(each.health_status))
            for locality in assignment.endpoints
            for each in locality.lb_endpoints
        ]
    return found
