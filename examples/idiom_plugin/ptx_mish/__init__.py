"""An idiom for xdsl-ptx from another package."""
