"""The parts of `lower-tiles`."""
