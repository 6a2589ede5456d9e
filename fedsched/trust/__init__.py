"""Keys, message signatures and the policy check."""
