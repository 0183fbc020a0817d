"""Which cell types differ between groups of samples."""
