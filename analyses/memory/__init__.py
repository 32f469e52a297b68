"""Where the operands of GEMMs come from, and maps of the memory that a kernel uses."""
