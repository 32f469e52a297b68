"""PTX text to the ptx dialect."""
