"""Where the CpGs are, and whether two inputs agree about it."""
