"""The seeding and the steps of k-means, and the coarse quantizer."""
