"""The release pipeline for Python packages with C++ and CUDA inside.

The command line and the file formats are the public interface. The modules here are private.
"""
