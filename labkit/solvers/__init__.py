"""How a ratio is found: exactly, by linear algebra, or from samples."""
