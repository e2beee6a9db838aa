"""Fits: their rows, matrices and bags, and running them on the workers."""
