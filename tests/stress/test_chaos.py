from tests.stress.chaos import Chaos


def test_a_short_run(tmp_path, stack):
    chaos = Chaos(tmp_path, stack, seed=2)
    chaos.run(10)
    assert chaos.history.checked > 100
