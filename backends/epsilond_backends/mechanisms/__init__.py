"""Mechanisms: the noise that protects a vector of totals."""
