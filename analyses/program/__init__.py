"""What a block program computes, read from its IR: indices, terms over the reals, and a summary."""
