"""Where a workload's seconds go on a GPU: by function of the package, and by kernel.

Launches are made to wait for their kernels, so that the card's time shows in the function that
asked for it. Host and card then no longer overlap, and the total exceeds the call's usual time.
"""

import argparse
import cProfile
import os
import pstats
from collections import Counter
from pathlib import Path
from unittest import mock

import gpuforest
from benchmarks import report
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import OURS, timed
from benchmarks.workloads import WORKLOADS, make_problem

PACKAGE = Path(gpuforest.__file__).parent
SHOWN_FUNCTIONS, SHOWN_KERNELS = 60, 15


def by_function(call):
    """A function's own seconds include those of CuPy's compiled methods that it calls."""
    with cProfile.Profile() as profile:
        call()
    rows = [
        {
            "function": f"{Path(file).relative_to(PACKAGE)}: {name}",
            "calls": calls,
            "ms": 1000 * whole,
            "own ms": 1000 * own,
        }
        for (file, _, name), (_, calls, own, whole, _) in pstats.Stats(profile).stats.items()
        if Path(file).is_relative_to(PACKAGE)
    ]
    return sorted(rows, key=lambda row: -row["ms"])


def by_kernel(call):
    from gpuforest.backends.cuda.launch import Kernels

    launch, launches, seconds = Kernels.launch, Counter(), Counter()

    def timed_launch(kernels, name, /, *sizes, **arguments):
        launches[name] += 1
        seconds[name] += timed(lambda: launch(kernels, name, *sizes, **arguments))[0]

    with mock.patch.object(Kernels, "launch", timed_launch):
        call()
    return [
        {"kernel": name, "launches": launches[name], "ms": 1000 * total}
        for name, total in seconds.most_common()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--json", metavar="FILE")
    options = parser.parse_args()
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # read when CUDA starts

    results = {}
    for workload in options.workloads:
        job = WORKLOADS[workload].but(device="cuda").rehearsed()
        stages = CONTENDERS[OURS](job, make_problem(job))
        for stage in ("fit", *job.stages):
            call, title = stages[stage], f"{workload}: {stage}"
            call()  # which compiles, and fills caches
            functions, kernels = by_function(call), by_kernel(call)
            report.print_table(f"{title}, by function", functions[:SHOWN_FUNCTIONS])
            report.print_table(f"{title}, by kernel", kernels[:SHOWN_KERNELS])
            results[title] = {"functions": functions, "kernels": kernels}
            report.write_json(options.json, results)


if __name__ == "__main__":
    main()
