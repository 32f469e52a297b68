"""Whether two traces compute the same, in bits or over the reals. See docs/prove.md."""
