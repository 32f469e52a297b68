"""Likely bugs; see docs/checks.md."""
