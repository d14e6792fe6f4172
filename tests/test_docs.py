"""The `python` blocks of a page run as one script. Fragments are fenced `py`, and left out."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SCRIPTS = {
    page.name: script
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (script := "\n".join(BLOCK.findall(page.read_text(encoding="utf-8"))))
}


@pytest.mark.parametrize("page", SCRIPTS)
def test_the_code_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(compile(SCRIPTS[page], page, "exec"), {"__name__": "__main__"})
    plt.close("all")
    assert "nan" not in capsys.readouterr().out
