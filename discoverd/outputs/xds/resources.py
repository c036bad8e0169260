"""Builds xDS resources, encoded. Both Envoy and gRPC accept each of them."""

from functools import cache, lru_cache
from typing import Any

from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.core.v3.health_check_pb2 import DRAINING, HEALTHY
from envoy.config.endpoint.v3.endpoint_components_pb2 import LocalityLbEndpoints
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.extensions.filters.http.router.v3.router_pb2 import Router
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.extensions.upstreams.http.v3.http_protocol_options_pb2 import HttpProtocolOptions
from google.protobuf.message import Message

from discoverd.routing.routes import Endpoint, Routes
from discoverd.util import address
from discoverd.util.pieces import nested
from discoverd.util.weights import Group


def _type_url(kind: Any) -> str:
    return f"type.googleapis.com/{kind.DESCRIPTOR.full_name}"


LDS, CDS, EDS = map(_type_url, (Listener, Cluster, ClusterLoadAssignment))

# The defaults refuse the 1,025th call at once, and the fourth retry.
_LIMITS = "max_connections", "max_pending_requests", "max_requests", "max_retries"
_CIRCUIT_BREAKERS = {"thresholds": [{name: {"value": 1_000_000} for name in _LIMITS}]}
_OUTLIER_DETECTION = {
    "consecutive_5xx": {"value": 5},
    "interval": {"seconds": 1},
    "base_ejection_time": {"seconds": 30},
    "max_ejection_time": {"seconds": 30},
    "max_ejection_percent": {"value": 50},  # so never the last one
    # gRPC counts no failures in a row, but it knows this rule.
    "enforcing_failure_percentage": {"value": 100},
    "failure_percentage_minimum_hosts": {"value": 2},
    "failure_percentage_request_volume": {"value": 5},
    "enforcing_success_rate": {"value": 0},  # it would eject the worst of the healthy
}
# Envoy spills over to the next priority once the healthy part of one, times this percent, is under
# 100. With this it stays while one in a hundred is healthy.
_NO_SPILLING = 10_000
_MAX_PRIORITIES = 128  # Envoy refuses an update with a priority above this


def _packed(message: Message) -> dict[str, Any]:
    return {"type_url": _type_url(message), "value": message.SerializeToString()}


@lru_cache(maxsize=4096)
def listener(name: str) -> bytes:
    """What a gRPC client that dials `xds:///NAME` asks for first."""
    route = {"match": {"prefix": ""}, "route": {"cluster": name}}
    manager = http_connection_manager_pb2.HttpConnectionManager(
        route_config={
            "name": name,
            "virtual_hosts": [{"name": name, "domains": ["*"], "routes": [route]}],
        },
        http_filters=[{"name": "router", "typed_config": _packed(Router())}],
    )
    return bytes(
        Listener(name=name, api_listener={"api_listener": _packed(manager)}).SerializeToString()
    )


def cluster(name: str) -> bytes:
    return b"".join([*nested(Cluster.NAME_FIELD_NUMBER, [name.encode()]), _cluster_settings()])


@cache
def _cluster_settings() -> bytes:
    # Envoy speaks to instances as its client spoke to it, so HTTP/1 and gRPC both pass.
    options = HttpProtocolOptions(
        use_downstream_protocol_config={"http_protocol_options": {}, "http2_protocol_options": {}}
    )
    message = Cluster(
        type="EDS",
        eds_cluster_config={"eds_config": {"ads": {}, "resource_api_version": "V3"}},
        # In panic mode Envoy would send traffic to draining instances.
        common_lb_config={"healthy_panic_threshold": {"value": 0}},
        circuit_breakers=_CIRCUIT_BREAKERS,
        outlier_detection=_OUTLIER_DETECTION,
        typed_extension_protocol_options={options.DESCRIPTOR.full_name: _packed(options)},
    )
    return bytes(message.SerializeToString())


def assignment(routes: Routes, name: str) -> bytes:
    if not routes.shares.even:
        return _weighted_assignment(routes, name)
    message = ClusterLoadAssignment(cluster_name=name)
    # Envoy counts draining ones towards the half that it may eject, which must leave a ready one.
    ready_only = 0 < routes.ready_count <= routes.count / 2
    parts = [message.SerializeToString()]
    if any(encoded := routes.render(_endpoints, ready_only)):
        # Without a locality and its weight, gRPC fails every call and sends no NACK.
        # In another locality Envoy takes a host for a new one, so the last one is let back in.
        where = {"sub_zone": "last"} if routes.ready_count == 1 else {}
        parts += _locality(encoded, locality=where, load_balancing_weight={"value": 1})
    return b"".join(parts)


def _locality(endpoints: list[bytes], **fields: Any) -> list[bytes]:
    head = LocalityLbEndpoints(**fields).SerializeToString()
    return nested(ClusterLoadAssignment.ENDPOINTS_FIELD_NUMBER, [head, *endpoints])


def _weighted_assignment(routes: Routes, name: str) -> bytes:
    """Envoy goes by the endpoints' weights and gRPC by the localities', so each group is one.

    Draining ones are left out: gRPC would have a locality with nobody to call.
    """
    shares = routes.shares
    weights = {group: weight for tier in shares.tiers for group, weight in tier.items()}
    encoded: dict[Group, list[bytes]] = {group: [] for group in weights}
    for page in routes.render_weighted(_endpoints_by_group, weights):
        for group, part in page.items():
            encoded[group].append(part)
    message = ClusterLoadAssignment(
        cluster_name=name, policy={"overprovisioning_factor": {"value": _NO_SPILLING}}
    )
    is_last = sum(shares.counts[group] for group in weights) == 1
    parts = [message.SerializeToString()]
    # gRPC refuses gaps in the priorities.
    for priority, tier in enumerate(shares.tiers[:_MAX_PRIORITIES]):
        for group, weight in tier.items():
            # The name does not follow the share, or each change would end Envoy's ejections.
            where = "last" if is_last else f"{group[0]}-{group[2]}{'-canary' if group[1] else ''}"
            parts += _locality(
                encoded[group],
                locality={"sub_zone": where},
                priority=priority,
                load_balancing_weight={"value": weight * shares.counts[group]},
            )
    return b"".join(parts)


def _endpoints_by_group(endpoints: list[tuple[Endpoint, int]]) -> dict[Group, bytes]:
    message = LocalityLbEndpoints()
    entry = message.lb_endpoints.add(health_status=HEALTHY)
    target = entry.endpoint.address.socket_address
    encoded: dict[Group, list[bytes]] = {}
    for each, weight in endpoints:
        target.address, target.port_value = address.split(each.address)
        entry.load_balancing_weight.value = weight
        encoded.setdefault(each.group, []).append(message.SerializeToString())
    return {group: b"".join(parts) for group, parts in encoded.items()}


def _endpoints(endpoints: list[Endpoint], ready_only: bool) -> bytes:
    # One message is filled again and again, which is several times quicker than a new one each.
    message, encoded = LocalityLbEndpoints(), []
    entry = message.lb_endpoints.add()
    target = entry.endpoint.address.socket_address
    for each in [each for each in endpoints if each.ready] if ready_only else endpoints:
        target.address, target.port_value = address.split(each.address)
        entry.health_status = HEALTHY if each.ready else DRAINING
        encoded.append(message.SerializeToString())
    return b"".join(encoded)
