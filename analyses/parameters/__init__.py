"""What a kernel expects of its arguments, as far as its instructions show."""
