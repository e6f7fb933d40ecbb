"""Saved models. Only ``legacy`` knows the formats of earlier releases."""
