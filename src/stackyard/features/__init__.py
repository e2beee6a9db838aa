"""Feature steps, which add columns to a frame, and encoders, which convert a frame to a model's matrix."""
