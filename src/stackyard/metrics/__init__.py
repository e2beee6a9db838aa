"""Metrics, objectives, tasks and decision rules."""
