"""The engine that runs tasks as processes on the server's machine."""
