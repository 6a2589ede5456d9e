"""Installs packages into environments of their own, and runs their code in a sandbox."""
