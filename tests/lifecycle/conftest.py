import pytest

from tests.support.system import DISCOVERD


@pytest.fixture
def register(etcd, spawn):
    def register(address, *more):
        where = "--etcd", etcd.address, "--prefix", "svc/web", "--address", address
        return spawn(*DISCOVERD, "register", *where, "--version", "1.2.0", *more)

    return register
