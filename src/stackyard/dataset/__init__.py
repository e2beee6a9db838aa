"""Loads the tables that a schema describes."""
