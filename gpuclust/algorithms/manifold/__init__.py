"""Maps of the rows in a few dimensions."""
