"""Choosing rows: deduplication and sampling."""
