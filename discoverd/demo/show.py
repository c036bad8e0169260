"""Runs the demo: a private etcd, two sidecars, and one rollout after another."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, mkstemp

import click

from discoverd.errors import Error, NotFound, Unavailable
from discoverd.util import process
from discoverd.util.http_client import Api

PAUSE = 3.0
FLEET = "fleet/"
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
_DISCOVERD = sys.executable, "-m", "discoverd"
_HINTS = """
discoverd is running. Try these in another terminal:

  curl {url}/status
  curl {url}/v1/services/web
  curl {url}/v1/services/web/addresses
  curl {url}/v1/services/web/explain
  curl -N {url}/v1/services/web/events
  discoverd fleet status --fleet {fleet} --etcd {etcd}

The status page is at {url}/ and etcd at {etcd}. Ctrl-C stops everything.
"""

Child = subprocess.Popen[bytes]


def run(http: str, grpc: str) -> None:
    if not shutil.which("etcd"):
        raise Error("the demo needs etcd on PATH: apt install etcd-server, or brew install etcd")
    for number in _SIGNALS:
        signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory(prefix="discoverd-demo-") as folder:
        demo = _Demo(Path(folder), http)
        try:
            with suppress(KeyboardInterrupt):
                demo.show(http, grpc)
        finally:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            demo.stop()


class _Demo:
    def __init__(self, folder: Path, http: str) -> None:
        self._folder = folder
        self._api = Api(http if http.startswith("unix:") else f"http://{http}")
        self._etcd = _free_address()
        self._reach = f"--etcd={self._etcd}", f"--fleet={FLEET}"
        self._children: dict[Child, Path] = {}

    def show(self, http: str, grpc: str) -> None:
        client, peer = f"http://{self._etcd}", f"http://{_free_address()}"
        self._spawn(
            "etcd",
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        (config := self._folder / "discoverd.toml").write_text('[drain]\nwindow = "2s"')
        listeners = {"one": (http, grpc), "two": (_free_address(), _free_address())}
        for name, (own_http, own_grpc) in listeners.items():
            self._spawn(
                *(*_DISCOVERD, "serve", *self._reach, f"--config={config}", f"--fleet-name={name}"),
                *(f"--http={own_http}", f"--grpc={own_grpc}", f"--state-dir={self._folder}"),
                *("--service=web=demo/web", "--min-version=1.0.0"),
            )
        self._serve("0.9.0", "a")  # below the minimum, so it shows only in `explain`
        old = dict(self._serve("1.0.0", zone) for zone in "ab")
        self._await_ready(*old)
        click.echo(_HINTS.format(url=self._api.url, etcd=self._etcd, fleet=FLEET))
        for major in count(2):
            old = self._roll_out(major, old, [each for _, each in listeners.values()])

    def _roll_out(self, major: int, old: dict[str, Child], sidecars: list[str]) -> dict[str, Child]:
        version, new = f"{major}.0.0", dict[str, Child]()
        for percent, zone in (("10", "a"), ("100", "b")):
            self._fleet("canary", "web", f"{major}.x", percent)
            address, new[address] = self._serve(version, zone)
            self._await_ready(address)
            click.echo(f"{address} has joined with {version}.")
            click.echo(self._output(sys.executable, "-m", "discoverd.demo.traffic", *sidecars))
            time.sleep(PAUSE)
        self._fleet("floor", "web", version)
        for address, child in old.items():
            child.terminate()
            child.wait()
            self._children.pop(child).unlink()
            click.echo(f"{address} has drained from both sidecars, and stopped.")
        self._fleet("canary", "web", "--clear")
        time.sleep(PAUSE)
        return new

    def _fleet(self, *arguments: str) -> None:
        click.secho(f"\n$ discoverd fleet {' '.join(arguments)}", bold=True)
        click.echo(self._output(*_DISCOVERD, "fleet", *arguments, *self._reach))

    def _output(self, *argv: str) -> str:
        (child := self._spawn(*argv)).wait()
        said = (log := self._children.pop(child)).read_text(errors="replace").strip()
        log.unlink()
        return said

    def stop(self) -> None:
        for child in reversed(self._children):
            # A second signal makes `register` skip its drain.
            while child.poll() is None:
                child.terminate()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.2)

    def _serve(self, version: str, zone: str) -> tuple[str, Child]:
        address = _free_address()
        return address, self._spawn(
            *_DISCOVERD,
            "register",
            *self._reach,
            "--prefix=demo/web",
            f"--address={address}",
            f"--version={version}",
            f"--label=zone={zone}",
            "--linger=1",
            "--check=/",
            *("--", sys.executable, "-m", "discoverd.demo.service", address, f"web {version}"),
        )

    def _spawn(self, *argv: str) -> Child:
        # The user's own settings must not point the demo at a real etcd.
        env = {
            k: v for k, v in process.INHERITED.items() if not k.startswith(("DISCOVERD_", "ETCD_"))
        }
        descriptor, log = mkstemp(dir=self._folder)
        with os.fdopen(descriptor, "wb") as output:
            child = subprocess.Popen(
                argv,
                stdout=output,
                stderr=output,
                # etcd 3.4 asks for this on Arm.
                env=env | {"ETCD_UNSUPPORTED_ARCH": "arm64"},
                start_new_session=True,
                preexec_fn=process.die_with_parent,
            )
        self._children[child] = Path(log)
        return child

    def _await_ready(self, *addresses: str) -> None:
        for _ in range(600):
            for child, log in self._children.items():
                if child.poll() is not None:
                    last = log.read_text(errors="replace").strip().rpartition("\n")[2]
                    raise Error(last.removeprefix("discoverd: ") or "a part of the demo has died")
            with suppress(Unavailable, NotFound):
                instances = self._api.get("/v1/services/web")["instances"]
                if {instance["address"] for instance in instances}.issuperset(addresses):
                    return
            time.sleep(0.1)
        raise Error("the sample services did not appear within a minute")


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"127.0.0.1:{taken.getsockname()[1]}"
