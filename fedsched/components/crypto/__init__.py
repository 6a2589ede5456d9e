"""The arithmetic of the protocols. Nothing here sends a message, so heavy calls can run in any process."""
