from tests.stress.chaos import Chaos
from tests.stress.fleet_chaos import FleetChaos


def test_a_short_run(tmp_path, stack):
    chaos = Chaos(tmp_path, stack, seed=2)
    chaos.run(10)
    assert chaos.history.checked > 100


def test_a_short_run_of_a_fleet(tmp_path, stack):
    chaos = FleetChaos(tmp_path, stack, seed=2)
    chaos.run(3)
    assert len(chaos.out) == 3
