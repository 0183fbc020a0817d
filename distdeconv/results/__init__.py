"""What a result holds, and how the stages after `deconvolve` find one."""
