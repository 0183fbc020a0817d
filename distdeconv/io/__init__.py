"""Bytes and lines of plain or compressed files, for the readers of genomes and of reads."""
