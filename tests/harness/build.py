"""Compiles CUDA source for the host. Builds are cached by content and shared between processes."""

import ctypes
import fcntl
import functools
import hashlib
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "harness"
COMMON_FLAGS = ["-std=c++17", "-fPIC", "-fno-exceptions", "-fcf-protection=none", f"-I{HERE}"]
KERNEL_FLAGS = [
    "-O1",
    "-g1",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-gnu-unique",  # or libraries would share the shared memory of inline functions
    "-fsanitize=thread,bounds,shift-exponent,signed-integer-overflow,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
]
KERNEL = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s*)?(\w+)\(")
DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")
MMA = re.compile(
    r'asm volatile\(\s*"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 "\s*'
    r'"{%0, %1}, {%2}, {%3}, {%0, %1};"\s*'
    r': "\+d"\((.*?)\), "\+d"\((.*?)\)\s*: "d"\((.*?)\), "d"\((.*?)\)\);'
)


def _build(source, flags, libraries=()):
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    key = hashlib.sha256(repr((source, flags, libraries, headers)).encode()).hexdigest()[:20]
    library = CACHE / f"{key}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            # Linking apart keeps the real sanitizers out: runtime.cpp has the hooks.
            compiled, linked = library.with_suffix(".o"), library.with_suffix(".tmp")
            command = ["g++", *COMMON_FLAGS, *flags, "-xc++", "-c", "-", "-o", compiled]
            subprocess.run(command, input=source, text=True, check=True)
            command = ["g++", "-shared", "-Wl,-Bsymbolic,-z,now", compiled, *libraries]
            subprocess.run([*command, "-o", linked], check=True)
            compiled.unlink()
            linked.rename(library)
    return str(library)


@functools.cache
def runtime():
    """The fibre runtime. Calls hold the GIL, since it runs one launch at a time."""
    library = ctypes.PyDLL(_build((HERE / "runtime.cpp").read_text(), ["-O2"]))
    library.harness_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def host_library(source, options):
    """CUDA source as a library with a `describe_<name>` function for each kernel.

    The macros named in `options` are read at launch, so one build serves all their values.
    """
    macros = [f"#define {name} harness_options[{i}]" for i, name in enumerate(options)]
    exports = [
        f"HARNESS_EXPORT({name}, {bounds or 1024})" for bounds, name in KERNEL.findall(source)
    ]
    source = DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)harness_dynamic_shared();", source)
    source = MMA.sub(r"harness_mma_in_place(\1, \2, \3, \4);", source)
    source = "\n".join(['#include "cuda_host.h"', *macros, source, *exports])
    return ctypes.PyDLL(_build(source, KERNEL_FLAGS, (runtime()._name,)))


def source_lines(library, offset):
    """The file and line of an instruction, and of the calls that it was inlined into."""
    command = ["addr2line", "--inlines", "--basenames", "-e", library._name, hex(offset)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
