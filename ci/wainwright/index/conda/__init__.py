"""Conda packages made from wheels, and their channel on the site."""
