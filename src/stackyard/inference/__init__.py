"""Infers a schema from the files of a competition. No other package guesses."""
