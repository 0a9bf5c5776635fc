"""Runs jobs in parallel."""
