"""PTX text and reports."""
