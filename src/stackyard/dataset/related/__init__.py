"""Joins and aggregates side tables."""
