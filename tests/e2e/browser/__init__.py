"""The tests of the pages. They are a package, so that they share one browser."""
