from tests.support.demo import check_demo
from tests.support.system import DISCOVERD


def test_the_demo_upgrades_real_services_and_leaves_nothing_behind(spawn, tmp_path):
    check_demo(spawn, tmp_path, DISCOVERD)
