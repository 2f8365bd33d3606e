"""Exact samplers. Integer draws from a cryptographic generator decide every outcome."""
