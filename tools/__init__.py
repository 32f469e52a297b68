"""The xdsl-ptx command."""
