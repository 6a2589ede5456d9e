"""The initiator's decisions. `advance` is the only way in."""
