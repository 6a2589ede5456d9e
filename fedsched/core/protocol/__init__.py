"""The commands and reports that parties exchange, and their encoding."""
