import threading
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


def test_the_host_works_beside_a_gpu_but_not_beside_its_own_threads(cuda):
    go_on = threading.Event()
    result = Runtime(get_backend("cuda"), n_jobs=2).in_background(lambda: go_on.wait(60))
    go_on.set()
    assert result()

    done = []
    for runtime in Runtime(get_backend("cpu"), n_jobs=2), Runtime(get_backend("cuda"), n_jobs=1):
        runtime.in_background(lambda: time.sleep(0.05) or done.append(1))
        assert done.pop()
