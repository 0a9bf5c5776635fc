"""Pins, downloads and installs compilers, Pythons and Python requirements."""
