"""Recipes, and the members stored from them. Nothing here fits anything."""
