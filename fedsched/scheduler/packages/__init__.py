"""Adds and removes packages, and offers them to peers."""
