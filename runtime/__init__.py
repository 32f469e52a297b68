"""The CPU emulator, launches on a card, and launch files."""
