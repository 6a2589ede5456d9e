"""Keeps parties in step: decides, commits, delivers, and runs this party's tasks."""
