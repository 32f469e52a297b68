"""What the printers of block programs share: names, expressions, indices, loops and the header."""
