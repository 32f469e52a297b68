"""The values of integer registers, as expressions over the threads of a block."""
