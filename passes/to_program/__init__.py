"""Raises the trace of a block to a block program."""
