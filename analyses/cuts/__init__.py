"""Regions that can be cut out of a kernel, and what crosses their edges."""
