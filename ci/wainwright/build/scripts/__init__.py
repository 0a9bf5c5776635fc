"""Programs that run inside a build's sandbox."""
