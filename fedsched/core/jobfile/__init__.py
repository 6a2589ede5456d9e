"""Loads job files, in YAML or JSON, into job specs."""
