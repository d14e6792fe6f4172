"""On a GPU, a small fit's time is that of its calls. Budgets keep their number from growing."""

import pytest

from gpuforest.backends import get_backend
from tests.common import make, messy, smooth
from tests.harness import activity, emulated_gpu
from tests.harness.machine import H100_MULTIPROCESSORS, machine

# Launches, CuPy calls, synchronisations, and distinct kernels and CuPy functions.
BUDGETS = {"default": (1050, 11_200, 620, 79), "frame": (35, 470, 38, 62)}


@pytest.mark.parametrize("job", BUDGETS)
def test_a_fit_stays_within_its_budget(job, monkeypatch):
    monkeypatch.setattr(machine, "multiprocessors", H100_MULTIPROCESSORS)
    X, y, arguments = messy(210) if job == "frame" else (*smooth(210), {})
    with emulated_gpu():
        get_backend("cuda")  # its check is no part of a fit
    with emulated_gpu():
        make("regressor" if job == "frame" else "local", 4, device="cuda").fit(X, y, **arguments)
        counters = activity.launches, activity.array_calls, activity.synchronisations
        counts = [*(each.total() for each in counters), len(counters[0]) + len(counters[1])]
    assert all(count <= most for count, most in zip(counts, BUDGETS[job], strict=True)), counts
