"""What a party shows its partners on request."""
