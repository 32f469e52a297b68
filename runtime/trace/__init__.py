"""An observer that keeps a shadow beside each value in the emulator, and so makes a trace."""
