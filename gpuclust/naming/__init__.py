"""Names and keywords for clusters, from the texts of their rows."""
