"""Which files a path, a glob or a pattern names, and what their names say."""
