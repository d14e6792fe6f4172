import time

from gpuforest.backends import get_backend
from gpuforest.backends.runtime import Runtime


def test_results_come_in_order_and_do_not_pile_up_before_a_slow_reader():
    done = []
    results = Runtime(get_backend("cpu")).map(lambda n: done.append(n) or n, range(50), "", 2)
    assert next(results) == 0
    time.sleep(0.05)
    assert len(done) <= 5
    assert list(results) == list(range(1, 50))
