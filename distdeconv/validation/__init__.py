"""How good a reference, a marker list or a model is, measured on held-out reads."""
