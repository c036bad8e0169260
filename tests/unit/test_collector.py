import sys

from tests.support.system import run

PROGRAM = """
import gc, weakref
from discoverd.util import collector

class Cycle:
    def __init__(self):
        self.me = self

collector.START, collector.MANY = 0, 1000
collector.keep_pauses_short()
alive = []
for _ in range(100):
    batch = [Cycle() for _ in range(2000)]
    alive.append(weakref.ref(batch[0]))
    gc.collect()
    assert len(gc.get_objects()) < 1000
print(sum(each() is not None for each in alive))
"""


def test_garbage_that_was_set_aside_is_collected_in_the_end():
    assert int(run(sys.executable, "-c", PROGRAM, check=True).stdout) < 30
