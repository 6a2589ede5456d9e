"""Every change of stored state."""
