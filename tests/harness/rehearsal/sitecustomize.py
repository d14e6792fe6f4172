"""With this folder on PYTHONPATH, every Python process has the harness for its GPU."""

from tests.harness import emulated_gpu

emulation = emulated_gpu()
emulation.__enter__()
