import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_module_the_kernels_and_py_typed(tmp_path):
    source = tmp_path / "source"  # a copy, because setuptools builds in place
    for folder in ("gpuforest", "kernels"):
        junk = shutil.ignore_patterns("__pycache__", ".*", "kernels")
        shutil.copytree(ROOT / folder, source / folder, ignore=junk)
    expected = {
        "gpuforest/" + path.relative_to(source).as_posix().removeprefix("gpuforest/")
        for path in source.rglob("*.*")
    }
    assert {"gpuforest/py.typed", "gpuforest/kernels/grow.cu"} < expected
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=source, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("gpuforest/")} == expected
