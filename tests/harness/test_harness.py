"""The harness catches the faults that it is there for."""

import importlib

import numpy as np
import pytest

from gpuforest.backends import get_backend
from gpuforest.backends.flags import any_true, count_true
from tests.backends.twins import GO_ON, assert_twins, local_fit, problem
from tests.harness import KernelError, activity, emulated_gpu


@pytest.fixture
def cupy():
    with emulated_gpu() as stand_in:
        get_backend("cuda")  # its check runs now, before anything is counted or planted
        activity.clear()
        yield stand_in


@pytest.fixture
def plant(cupy, monkeypatch):
    """Changes one passage in the real kernels."""
    sources = importlib.import_module("gpuforest.backends.cuda.sources")
    real = sources.source

    def change(module, right, wrong):
        assert real(module).count(right) == 1
        changed = real(module).replace(right, wrong)
        monkeypatch.setattr(
            sources, "source", lambda name: changed if name == module else real(name)
        )

    return change


@pytest.mark.parametrize(
    ("module", "right", "wrong", "report"),
    [
        (
            "grow",
            "accumulate(chunk, cells);\n    __syncthreads();",
            "accumulate(chunk, cells);",
            r"(?s)race .*histogram.cuh",
        ),
        (
            "grow",
            "atomicAdd(cell + plane * chunk.columns, value)",
            "cell[plane * chunk.columns] += value",
            r"(?s)race .*histogram.cuh",
        ),
        (
            "leaves",
            "position >= keys_width",
            "position > keys_width",
            r"out of bounds.*\nleaves.cu",
        ),
    ],
    ids=["missing barrier", "missing atomic", "off by one"],
)
def test_a_fault_planted_in_a_real_kernel_is_caught(plant, module, right, wrong, report):
    plant(module, right, wrong)
    with pytest.raises(KernelError, match=report):
        problem(700).grow("cuda")


FAULTS = """
KERNEL blocks_race(int* out) { if (threadIdx.x == 0) out[0] = blockIdx.x; }
KERNEL shuffle_is_no_barrier(int* out) {
    __shared__ int cells[32];
    cells[threadIdx.x] = 1;
    __shfl_sync(~0u, 0, 0);
    out[blockIdx.x * 32 + threadIdx.x] = cells[threadIdx.x ^ 1];
}
KERNEL past_static_shared(int* out) { __shared__ int cells[31]; cells[threadIdx.x] = 1; }
KERNEL past_dynamic_shared(int* out) { extern __shared__ int cells[]; cells[threadIdx.x] = 1; }
KERNEL diverges(int* out) { if (threadIdx.x) __ballot_sync(~0u, true); }
KERNEL misaligned(int* out) { if (!threadIdx.x) *(long long*)(out + 1) = 0; }
KERNEL overflows(int* out) { int i = threadIdx.x; out[0] = (i + 3) * 1000000000; }
KERNEL __launch_bounds__(64) copy_fresh_shared(int* out, int count) {
    __shared__ int cell;
    if (threadIdx.x == 0) out[blockIdx.x] = cell, cell = count;
}
""".replace("KERNEL", 'extern "C" __global__ void')


@pytest.mark.parametrize(
    ("kernel", "report"),
    [
        ("blocks_race", "race"),
        ("shuffle_is_no_barrier", "race"),
        ("past_static_shared", "index out of bounds"),
        ("past_dynamic_shared", "write out of bounds"),
        ("diverges", "diverge"),
        ("misaligned", "misaligned access"),
        ("overflows", "signed overflow"),
    ],
)
def test_other_faults_are_caught(cupy, kernel, report):
    function = cupy.RawModule(code=FAULTS).get_function(kernel)
    with pytest.raises(KernelError, match=f"{kernel}: .*{report}"):
        function((2,), (32,), (cupy.zeros(64, np.int32),), shared_mem=124)


def test_fresh_memory_is_junk_and_launches_are_checked(cupy):
    kernel = cupy.RawModule(code=FAULTS).get_function("copy_fresh_shared")
    out, zero = cupy.zeros(3, np.int32), np.int32(0)
    kernel((3,), (32,), (out, zero))
    assert out.get().all() and cupy.empty(5).get().all()
    for grid, block, arguments, shared, report in [
        ((3,), (32,), (out, 0), 0, "argument 1"),
        ((3,), (32,), (out, np.float32(0)), 0, "argument 1"),
        ((3,), (32,), (out.get(), zero), 0, "host array"),
        ((3,), (32,), (out,), 0, "number of arguments"),
        ((0,), (32,), (out, zero), 0, "grid"),
        ((1, 65536), (32,), (out, zero), 0, "grid"),
        ((3,), (96,), (out, zero), 0, "launch bounds"),
        ((3,), (32,), (out, zero), 50_000, "shared memory"),
    ]:
        with pytest.raises(KernelError, match=report):
            kernel(grid, block, arguments, shared_mem=shared)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cupy, x: np.asarray(x),
        lambda cupy, x: x + np.ones(3),
        lambda cupy, x: np.ones(3) * x,
        lambda cupy, x: x.__setitem__(slice(None), np.ones(3)),
        lambda cupy, x: cupy.concatenate([x, np.ones(3)]),
        lambda cupy, x: cupy.sum([1, 2]),
        lambda cupy, x: range(x.argmax()),
        lambda cupy, x: x.sum(where=True),
        lambda cupy, x: cupy.add(x, 1, where=True),
        lambda cupy, x: cupy.maximum.accumulate(x),
        lambda cupy, x: cupy.quantile(x, 0.5, weights=x, method="inverted_cdf"),
        lambda cupy, x: cupy.errstate,
    ],
)
def test_the_stand_in_refuses_what_cupy_refuses(cupy, misuse):
    with pytest.raises((TypeError, AttributeError)):
        misuse(cupy, cupy.ones(3))


def test_synchronisations_are_counted(cupy):
    x = cupy.arange(5.0)
    total = cupy.where(x > 1, x, 0).sum() + x[2]
    assert not activity.synchronisations
    assert (float(total), len(x[x > 1])) == (11, 3)
    assert activity.synchronisations == {"copy to host": 1, "boolean index": 1}


@pytest.mark.parametrize(("depth_first", "reads"), [(False, 5 + 1), (True, 2)])
def test_growing_synchronises_once_a_level_or_twice_if_depth_first(
    cupy, depth_first, reads, monkeypatch
):
    monkeypatch.setattr("gpuforest.backends.cuda.growing._too_few", lambda nodes: depth_first)
    problem(3000, trees=4, max_depth=5).grow("cuda")
    sizes, results = 3, 6  # rows that choose, leaves and members; the arrays that the test reads
    assert activity.synchronisations.total() == reads + sizes + results


def test_emulation_ends_with_its_block():
    real = importlib.import_module("cupy")
    with emulated_gpu() as stand_in:
        assert importlib.import_module("cupy") is stand_in is not real
    assert importlib.import_module("cupy") is real


def test_moments_without_tensor_cores(plant):
    """sm_75 multiplies by shuffles, in the layout that the instruction has on later cards."""
    plant("moments", "using u8 ", "#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ 750\nusing u8 ")
    assert_twins(
        "moments", *local_fit(np.random.default_rng(0), 25, np.float32, 3, True, True), rtol=1e-13
    )


def test_growing_without_warp_reductions(plant):
    plant("grow", "using u8 ", "#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ 750\nusing u8 ")
    assert_twins("grow", *problem(4000, trees=1, min_leaf=5), GO_ON, rtol=1e-5)


def test_the_stand_in_flushes_subnormals_and_orders_sums_by_shape(cupy):
    tiny = cupy.asarray(np.float32([1e-40]))
    assert tiny.copy().get() > 0 and not tiny.astype(np.float64).get() and not tiny > 0
    terms = cupy.asarray(np.random.default_rng(0).normal(size=(9, 3000)))
    assert any(terms.sum(axis=1)[row] != terms[row, None].sum(axis=1) for row in range(9))


def test_the_stand_in_knows_cards_streams_and_workspace(cupy):
    with cupy.cuda.Device(1):
        elsewhere = cupy.ones(3)
    with pytest.raises(ValueError, match="card 1 was used on card 0"):
        elsewhere + 1
    with cupy.cuda.Stream(non_blocking=True) as stream:
        unfinished = cupy.ones(3)
    with pytest.raises(AssertionError, match="stream"):
        unfinished + 1
    stream.synchronize()
    cupy.bincount(unfinished.astype(int) * 10**6)
    cupy.asarray(np.zeros(1025, np.uint8))
    assert activity.peaks["device"] > 10**9 and activity.peaks["pinned"] == 2048


def test_the_stand_in_refuses_reductions_that_would_compile_cub(cupy):
    flags = cupy.eye(3)[:2] > 0
    for reduction in (flags.any, flags.sum, lambda: flags.all(axis=1)):
        with pytest.raises(AssertionError, match="CUB"):
            reduction()
    assert any_true(flags.T, 1).tolist() == [True, True, False]
    assert (count_true(flags, 1).tolist(), bool(any_true(flags[:0]))) == ([1, 1], False)
