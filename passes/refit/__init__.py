"""
Turns a block program into a drop-in replacement for its kernel.

The program is specialised to a launch (`specialise`) and its tiles are resized to suit Hopper
(`retile`). A compiler then makes PTX of it, which `fit` puts behind the original's interface.
"""
