"""Benchmarks of speed and accuracy beside the peers. Run one as `python -m benchmarks.NAME`."""
