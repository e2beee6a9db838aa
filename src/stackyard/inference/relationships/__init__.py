"""Infers the links between tables and their cutoffs."""
