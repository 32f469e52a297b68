"""The CPU emulator, the CUDA runner and comparison."""
