"""The suites and their tasks, and how their examples are found and read."""
