import pytest

from tests.support.daemon import WEB
from tests.support.system import cli, until

FLEET = '[fleet]\nprefix = "discoverd/"\nname = "{}"\n[drain]\nwindow = "{}"\n'


@pytest.fixture
def sidecar(serve):
    def sidecar(name, services=WEB, window="0s", **options):
        return serve(services + FLEET.format(name, window), **options)

    return sidecar


@pytest.fixture
def command(etcd):
    """Run a command against the fleet, and check its exit code."""

    def command(*arguments, code=0):
        result = cli(*arguments, "--fleet", "discoverd/", "--etcd", etcd.address)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr

    return command


@pytest.fixture
def blocked(command):
    """Run a command that must time out, until it gives this reason."""

    def blocked(reason, *arguments):
        until(lambda: reason in command(*arguments, "--timeout", "1s", code=1))

    return blocked


@pytest.fixture
def silenced(etcd):
    """End every lease, as 10 s would, and wait until that sidecar is noted as silent."""

    def silenced(name):
        etcd.revoke_all()
        key = f"discoverd/roster/known/{name}"
        until(lambda: b"silent_since" in etcd.read(key)[key])

    return silenced
