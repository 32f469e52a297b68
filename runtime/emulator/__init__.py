"""The CPU emulator; see docs/emulator.md."""
