"""A file per library that needs more than the contract of scikit-learn."""
