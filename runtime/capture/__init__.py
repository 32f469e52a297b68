"""Recording the launches of a running program; see docs/capture.md.

This package is loaded into that program's interpreter, which need not have xdsl-ptx installed.
It therefore imports only the standard library and its own modules.
"""
