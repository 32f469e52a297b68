"""Softmax, norms and activations, found in the element graph."""
