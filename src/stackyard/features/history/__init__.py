"""The past of a forecast's series."""
