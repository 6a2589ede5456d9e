"""Backs up a whole party into one archive, and restores it into a new home."""
