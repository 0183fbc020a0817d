"""Runs jobs on Dask. Nothing here knows any biology."""
