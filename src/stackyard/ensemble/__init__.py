"""Stacking, blending, cascades, and the choice of what to submit."""
