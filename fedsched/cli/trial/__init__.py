"""Runs several parties on one machine: the demo and trial networks."""
