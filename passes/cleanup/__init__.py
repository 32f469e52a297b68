"""Rewrites that other passes run before or after their own."""
