"""Measures an installed wheel."""
