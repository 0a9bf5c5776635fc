"""Times a pytest-benchmark suite in several environments at once, in alternating slices.

This package is copied to where the wheels are installed. So it runs on Python 3.9, and imports
nothing from the rest of wainwright.

    coordinator -> tally, memory -> samples, rounds -> worker  |   side -> timing -> gpu
    in the coordinating process                                |   in each pytest process
"""
