"""Fold plans, and scoring of out-of-fold predictions."""
