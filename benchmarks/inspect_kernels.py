"""Print each kernel's registers, local memory and static shared memory. It needs no GPU.

python -m benchmarks.inspect_kernels [--arch sm_90] [--cubins FOLDER]

The saved cubins can be read with nvdisasm.
"""

import argparse
import time
from pathlib import Path

from tests.harness.nvrtc import builds, compile_cubin, resources


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--cubins", type=Path, help="save the machine code in this folder")
    arguments = parser.parse_args()

    print(f"{'':26}{'registers':>10}{'stack B':>9}{'spilled B':>11}{'shared B':>10}")
    for title, (source, options) in builds().items():
        start = time.perf_counter()
        cubin, log = compile_cubin(source, options, arguments.arch)
        print(f"{title} (compiled in {time.perf_counter() - start:.1f} s)")
        for kernel, used in resources(log).items():
            print(
                f"  {kernel:24}{used.registers:10}{used.stack:9}{used.spilled:11}{used.shared:10}"
            )
        if arguments.cubins:
            arguments.cubins.mkdir(parents=True, exist_ok=True)
            (arguments.cubins / f"{title}.cubin").write_bytes(cubin)


if __name__ == "__main__":
    main()
