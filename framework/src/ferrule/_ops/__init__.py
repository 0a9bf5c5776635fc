"""One module per family of ops. An op checks its arguments, dispatches and records a gradient."""
