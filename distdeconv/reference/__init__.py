"""The region-chunked store of reference reads."""
