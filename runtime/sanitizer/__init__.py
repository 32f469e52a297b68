"""Finds bugs while the emulator runs a launch. See docs/checks.md."""
