"""Deconvolution models: one small module each, one solver and one joint EM."""
