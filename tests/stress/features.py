"""Switches on every feature of a daemon, and uses those that a run does not check itself."""

import dns.message
import dns.query

from tests.stress.actors import repeat
from tests.support.daemon import Daemon
from tests.support.system import free_port

# It goes on the table of the service `web`.
CONFIG = """canary = {version = "2.x", percent = 20}
[patterns.all]
prefix = "svc/{service}/"
[fleet]
prefix = "discoverd/"
[hooks.all]
service = "*"
template = "all.j2"
path = "all"
check = ["true"]
command = ["true"]
"""
TEMPLATE = "{% for name, each in services.items() %}{{ name }} {{ each.addresses }}\n{% endfor %}"
PATHS = (
    "/status",
    "/metrics",
    "/v1/fleet",
    "/v1/traefik",
    "/v1/prometheus",
    "/v1/services/web/explain",
    "/v1/services/web/history",
    "/v1/services/web/addresses?weights=true",
    "/v1/services/web?version=2.x",
)


class FullDaemon(Daemon):
    """Its config must include `CONFIG`."""

    def __init__(self, folder, endpoints, config):
        self.dns_port = free_port()
        super().__init__(folder, endpoints, config, ["--dns", f"127.0.0.1:{self.dns_port}"])
        (folder / "all.j2").write_text(TEMPLATE)

    def use(self, stop, pause):
        """Ask everything in turn, until `stop` is set."""

        def ask():
            for path in PATHS:
                self.get(path, timeout=5)
            for name, kind in ("web.discoverd.", "A"), ("_web._tcp.discoverd.", "SRV"):
                query = dns.message.make_query(name, kind)
                dns.query.udp(query, "127.0.0.1", 1, self.dns_port)
                dns.query.tcp(query, "127.0.0.1", 1, self.dns_port)

        repeat(stop, ask, pause)
