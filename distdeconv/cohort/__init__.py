"""A cohort's samples: the fan-out, quality control and comparisons."""
