"""Reads and changes a party's stored state: its database and its data folder."""
