"""One module per file format: bytes in, `Fragments` out."""
