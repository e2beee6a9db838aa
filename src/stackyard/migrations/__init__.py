"""Converts an output directory of an earlier format, once."""
