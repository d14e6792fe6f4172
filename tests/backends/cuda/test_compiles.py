"""Every kernel compiles for each supported architecture, and is launched with checked arguments."""

import importlib
import re
from itertools import product

import numpy as np
import pytest

from gpuforest.backends.cuda.launch import SHARED_BYTES
from tests.harness.nvrtc import ARCHITECTURES, builds, compile_cubin, resources

BUILDS = builds()
# Architectures differ only in warp reductions and outer sums, and these builds use all of those.
PORTABLE = [
    title for title in BUILDS if "-" not in title or title.endswith(("-influences", "-one-panel"))
]


@pytest.mark.parametrize(
    ("title", "architecture"),
    [*product(BUILDS, ARCHITECTURES[-1:]), *product(PORTABLE, ARCHITECTURES[:-1])],
)
def test_kernels_compile(title, architecture):
    source, options = BUILDS[title]
    _, log = compile_cubin(source, options, architecture)
    used = resources(log)
    assert "warning" not in log
    assert len(used) == len(re.findall("__global__", source)) > 0
    assert architecture != "sm_90" or not any(kernel.stack for kernel in used.values())
    if not title.startswith(("moments", "influences")):  # others have blocks of up to 512 threads
        assert all(kernel.registers <= 128 for kernel in used.values())
    assert all(kernel.shared + SHARED_BYTES <= 64 * 1024 for kernel in used.values())


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x.astype(np.float32), lambda x: x[::-1], lambda x: x.get()],
    ids=["dtype", "layout", "host"],
)
def test_the_launcher_refuses_a_wrong_array(cuda, spoil):
    backend = importlib.import_module("gpuforest.backends.cuda").CudaBackend(0)
    values, edges, offsets = map(
        backend.asarray, (np.ones((3, 1)), np.arange(2.0), np.array([0, 2]))
    )
    with pytest.raises(TypeError, match="edges must be"):
        backend.map_to_bins(values, spoil(edges), offsets)


def test_a_struct_that_python_packs_wrongly_does_not_compile():
    source, options = BUILDS["grow-values"]
    assert all(f"sizeof({name})" in source for name in ("Growth", "NodeEquation", "BinRange"))
    padded = source.replace("struct Rules {", "struct __align__(16) Rules {")
    with pytest.raises(RuntimeError, match="static assertion failed"):
        compile_cubin(padded, options, "sm_90")
