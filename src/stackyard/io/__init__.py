"""Reads files into tables, and parses their cells."""
