"""Decides which members to train: under a time budget, and in Optuna studies."""
