"""The files under output/store. This package owns every path."""
