"""The record of one run: how each stored element follows from the buffers."""
