"""`python -m gpuforest`."""

import numpy as np
import pytest

from gpuforest.__main__ import main
from gpuforest.backends.cpu import CpuBackend


def test_the_installation_check_passes(device, capsys):
    assert main(["--device", device, "--rows", "0" if device == "cuda" else "300"]) == 0
    report = capsys.readouterr().out
    assert f"Device: {device}" in report and "ok     causal effects" in report
    assert ("as the CPU's" if device == "cuda" else "300 × 20: fit") in report


@pytest.mark.filterwarnings("ignore:.*rows have no")
@pytest.mark.parametrize("spoil", [lambda x: x * 1.001, lambda x: x * np.nan])
def test_the_installation_check_fails_on_a_mismatch(monkeypatch, capsys, spoil):
    solve = CpuBackend.solve
    monkeypatch.setattr(CpuBackend, "solve", lambda *arguments: spoil(solve(*arguments)))
    assert main(["--device", "cpu"]) == 1
    assert "FAILED local linear predictions" in capsys.readouterr().out
