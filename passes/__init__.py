"""Raising, lowering, splicing and retargeting."""
