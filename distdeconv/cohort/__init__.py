"""A cohort's samples: the fan-out, quality control and the files of the result."""
