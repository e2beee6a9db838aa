"""Keys, the store and the workers. Nothing here knows of models."""
