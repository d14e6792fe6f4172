"""The text of the kernels, and the declarations in it that say how to call them."""

import re
from functools import cache
from importlib import resources
from typing import NamedTuple

from gpuforest.backends import layout

# Fused multiply-add would break equality with the CPU. Kernels call fma() where they want it.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

_TYPES = {int: "int", float: "double"}
_INCLUDE = re.compile(r'#include "(.+)"')


class Field(NamedTuple):
    """A parameter of a kernel, or a member of a struct."""

    name: str
    type: str
    is_pointer: bool
    strided: bool = False  # an array whose rows may have gaps between them


@cache
def source(name: str) -> str:
    """kernels/<name>.cu after the constants of `layout`, with each included file in it once.

    CuPy's cache would miss changes to files that the compiler includes itself.
    """
    constants = {key: value for key, value in vars(layout).items() if type(value) in _TYPES}
    constants |= {kind.name: kind.value for kind in (*layout.Labels, *layout.Criterion)}
    lines = [
        f"[[maybe_unused]] constexpr {_TYPES[type(value)]} {key} = {value};"
        for key, value in constants.items()
    ]
    included = set()

    def include(file: str) -> None:
        included.add(file)
        text = resources.files("gpuforest.kernels").joinpath(file).read_text(encoding="utf-8")
        lines.append(f'#line 1 "{file}"')
        for number, line in enumerate(text.splitlines(), start=1):
            match = _INCLUDE.fullmatch(line)
            if match and match[1] not in included:
                include(match[1])
            lines.append(f'#line {number + 1} "{file}"' if match else line.partition("//")[0])

    include(f"{name}.cu")
    return "\n".join(lines) + "\n"


@cache
def constant(name: str, symbol: str) -> int:
    """A number that a source defines."""
    (value,) = re.findall(rf"\b{symbol} = (\d+)[,;]", source(name))
    return int(value)


@cache
def parameters(name: str, kernel: str) -> list[Field]:
    (declarations,) = re.findall(rf"__global__[^;{{]*?\b{kernel}\((.*?)\)", source(name), re.DOTALL)
    return _fields(declarations.split(","))


@cache
def members(name: str, struct: str) -> list[Field]:
    """A struct's data members, which must come before its functions."""
    (body,) = re.findall(rf"struct {struct} {{(.*?)(?:DEVICE|}};)", source(name), re.DOTALL)
    return _fields(body.split(";")[:-1])


def _fields(declarations: list[str]) -> list[Field]:
    fields = []
    for declaration in declarations:
        kind, *names = (word for word in re.findall(r"\w+", declaration) if word != "const")
        fields += [Field(name, kind, "*" in declaration) for name in names]
    declared = {field.name for field in fields}
    return [field._replace(strided=f"{field.name}_stride" in declared) for field in fields]


@cache
def kernels(name: str) -> list[str]:
    return re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", source(name))
