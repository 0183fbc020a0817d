"""BAM, CRAM and SAM. CRAM and SAM are decoded to BAM records, so that one kernel reads all three."""
