"""Infers the time column, the frequency and the series."""
