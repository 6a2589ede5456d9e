"""Stores the timings that traces are made from."""
