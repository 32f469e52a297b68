"""What the arithmetic between GEMMs means: elements, reductions and idioms."""
