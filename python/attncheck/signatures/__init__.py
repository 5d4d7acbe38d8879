"""Runs a function that has no adapter, if its parameters are those of a well-known library."""
