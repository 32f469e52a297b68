"""The folder that `xdsl-ptx capture` puts on the `PYTHONPATH` of the program it runs."""
