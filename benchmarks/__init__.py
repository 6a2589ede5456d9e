"""Measurements of speed and memory against their targets. Run one with `python -m benchmarks.NAME`."""
