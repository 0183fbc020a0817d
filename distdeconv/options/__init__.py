"""Each option is declared once, here. The command line, the config file and the functions all follow it.

Nothing in this package imports the numeric stack, so that `--help` stays instant.
"""
