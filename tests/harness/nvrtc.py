"""Compiles kernels for a GPU as CuPy would. It needs no driver."""

import re
from importlib.resources import files
from typing import NamedTuple

from cuda.bindings import nvrtc

from gpuforest.backends.cuda.launch import Kernels
from gpuforest.backends.cuda.sources import source
from gpuforest.backends.layout import Labels

ARCHITECTURES = ("sm_75", "sm_80", "sm_90")

GROW_FLAGS = ("MULTI_OUTPUT", "WEIGHTED", "RANKED", "SPILL_SURVEY", "SPILL_SCRATCH")
GROW_VARIANTS = {
    "grow-values": (Labels.VALUES, ()),
    "grow-classes": (Labels.CLASSES, ()),
    "grow-residuals": (Labels.RESIDUALS, ()),
    "grow-effects": (Labels.EFFECTS, ()),
    "grow-every-option": (Labels.VALUES, GROW_FLAGS),
}


class Resources(NamedTuple):
    registers: int
    stack: int
    spilled: int
    shared: int


def builds():
    """The source and options of every .cu file. grow.cu has a build for each of its variants."""
    names = sorted(file.name for file in files("gpuforest.kernels").iterdir())
    modules = {name[:-3]: Kernels(name[:-3]) for name in names if name.endswith(".cu")}
    del modules["grow"]
    for title, (labels, flags) in GROW_VARIANTS.items():
        modules[title] = Kernels("grow", LABELS=labels, **{f: f in flags for f in GROW_FLAGS})
    return {title: (source(kernels.name), kernels.options) for title, kernels in modules.items()}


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
    options = [*options, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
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
