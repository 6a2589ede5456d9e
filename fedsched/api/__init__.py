"""The HTTP routes. Each parses, authorises, calls one operation and replies."""
