"""A kernel's arithmetic as a graph of single elements, with their coordinates and reductions."""
