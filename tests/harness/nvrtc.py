"""Compiles kernels for a GPU as CuPy would. It needs no driver."""

import re
from importlib.resources import files
from typing import NamedTuple

from cuda.bindings import nvrtc

from gpuforest.backends.cuda.launch import Kernels
from gpuforest.backends.cuda.tiers import STORED
from gpuforest.backends.layout import Criterion, Labels

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")

GROW_FLAGS = (
    *("MULTI_OUTPUT", "BALANCED", "SMALL_NODES_SOLVE", "FEW_COLUMNS"),
    *("CRITERION", "MIN_WEIGHT", "WEIGHTED", "RANKED", "SPILL_STATS", "SPILL_SCRATCH"),
)
GROW_OFF = dict.fromkeys(GROW_FLAGS, 0)
EFFECTS = {"LABELS": Labels.INFLUENCES, "BALANCED": 1, "SMALL_NODES_SOLVE": 1, "FEW_COLUMNS": 1}
LOCAL_VARIANTS = {
    "one-panel": {"DOUBLES": False, "PARTS": 3, "MANY_PANELS": False},
    "many-panels": {"DOUBLES": True, "PARTS": 3, "MANY_PANELS": True},
}
# The sources that take options, and enough of their combinations to compile every line.
VARIANTS = {
    "grow": {
        **{kind.name.lower(): GROW_OFF | {"LABELS": kind} for kind in Labels},
        "poisson": GROW_OFF | {"LABELS": Labels.VALUES, "CRITERION": Criterion.POISSON},
        "effects": GROW_OFF | EFFECTS,
        "every-option": dict.fromkeys(GROW_FLAGS, 1) | {"LABELS": Labels.INFLUENCES},
    },
    "moments": LOCAL_VARIANTS,
    "influences": LOCAL_VARIANTS,
}


class Resources(NamedTuple):
    registers: int
    stack: int
    spilled: int
    shared: int


def builds():
    """By title, the source and options of every .cu file, in each of its variants."""
    names = sorted(file.name for file in files("gpuforest.kernels").iterdir())
    kernels = {
        f"{name}-{variant}".strip("-"): Kernels(name, STORED * (name == "grow"), **macros)
        for name in (name.removesuffix(".cu") for name in names if name.endswith(".cu"))
        for variant, macros in VARIANTS.get(name, {"": {}}).items()
    }
    return {title: (each.code, each.options) for title, each in kernels.items()}


def resources(log):
    """What each kernel uses, from the compiler's log."""

    def number(pattern, text):
        return sum(map(int, re.findall(pattern, text)))

    patterns = (
        r"Used (\d+) reg",
        r"(\d+) bytes stack",
        r"(\d+) bytes spill st",
        r"(\d+) bytes smem",
    )
    reports = log.split("Compiling entry function '")[1:]
    return {
        report.partition("'")[0]: Resources(*(number(pattern, report) for pattern in patterns))
        for report in reports
    }


def compile_cubin(source, options, architecture):
    """The machine code and the compiler's log, with ptxas' account of each kernel's resources."""
    options = [*options, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    text = log.decode().rstrip("\0")
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(text)
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, text
