from contextlib import closing

import pytest

from tests.programs.balancers import ROUTERS
from tests.programs.traffic import Backends


@pytest.fixture(params=ROUTERS, ids=lambda kind: kind.__name__)
def balancer(request, tmp_path, etcd, stack):
    balancer = request.param(tmp_path, etcd, stack)
    yield balancer
    print(balancer.child.output[-3000:], balancer.daemon.log[-3000:])


@pytest.fixture
def backends(balancer, stack):
    return stack.enter_context(closing(Backends(balancer.speaks_grpc)))
