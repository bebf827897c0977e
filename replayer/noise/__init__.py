"""Which differences between two runs are only generated values, such as clock readings and ids."""
