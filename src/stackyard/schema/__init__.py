"""The typed description of how a competition is read."""
