"""What can be known about the CUDA back end without a GPU. Run from the repository's root.

    python -m benchmarks.inspect_kernels resources [--arch sm_90] [--cubins FOLDER]
    python -m benchmarks.inspect_kernels launches [--rows 10000] [--trees 20]

`resources` prints each kernel's registers, local memory and static shared memory, and can save the
machine code for nvdisasm. `launches` counts what each call asks of the device, in the host harness.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.workloads import Job, make_problem
from gpuforest import LocalLinearForestRegressor, RandomForestRegressor
from gpuforest.backends import get_backend
from tests.harness import activity, emulated_gpu
from tests.harness.machine import H100_MULTIPROCESSORS, machine
from tests.harness.nvrtc import builds, compile_cubin, resources


def print_resources(architecture, folder):
    print(f"{'':26}{'registers':>11}{'stack B':>11}{'spilled B':>11}{'shared B':>11}")
    for title, (source, options) in builds().items():
        cubin, log = compile_cubin(source, options, architecture)
        print(title)
        for kernel, used in resources(log).items():
            print(f"  {kernel:24}" + "".join(f"{number:11}" for number in used))
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{title}.cubin").write_bytes(cubin)


def print_launches(rows, trees):
    machine.multiprocessors = H100_MULTIPROCESSORS
    rng = np.random.default_rng(0)
    X = rng.random((rows, 20), np.float32)
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 10 * X[:, 3] + rng.normal(size=rows)
    queries = X[:1000]
    common = {"n_estimators": trees, "min_samples_leaf": 5, "device": "cuda", "random_state": 0}
    forest = RandomForestRegressor(**common)
    local = LocalLinearForestRegressor(honest=True, split_rule="cart", ridge=0.1, **common)
    default = LocalLinearForestRegressor(trees, device="cuda", random_state=0)
    table = make_problem(Job("forest", rows=rows, queries=1, frame=True))
    calls = {
        "random forest fit": lambda: forest.fit(X, y),
        "random forest predict": lambda: forest.predict(queries),
        "honest local linear fit": lambda: local.fit(X, y),
        "local linear predict": lambda: local.predict(queries),
        "  with standard errors": lambda: local.predict(queries, return_std=True),
        "forest_weights": lambda: local.forest_weights(queries),
        "default fit": lambda: default.fit(X, y),
        "forest fit from a frame": lambda: forest.fit(table.X, table.y, **table.fit_arguments),
    }
    print(f"{'':26}{'kernels':>11}{'CuPy calls':>11}{'syncs':>11}{'distinct':>11}")
    with emulated_gpu():
        get_backend("cuda")  # its check is no part of any call
    for title, call in calls.items():
        with emulated_gpu():
            call()
            counts = (activity.launches, activity.array_calls, activity.synchronisations)
            totals = [*(count.total() for count in counts), len(counts[0]) + len(counts[1])]
            print(f"{title:26}" + "".join(f"{total:11}" for total in totals))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("report", nargs="?", choices=["resources", "launches"], default="resources")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--cubins", type=Path)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--trees", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.report == "resources":
        print_resources(arguments.arch, arguments.cubins)
    else:
        print_launches(arguments.rows, arguments.trees)


if __name__ == "__main__":
    main()
