class PeerError(Exception):
    """A peer could not be installed, isolated or measured."""
