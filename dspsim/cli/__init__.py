"""The command line. Commands import their dependencies lazily, so that help is fast."""
