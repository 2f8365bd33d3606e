"""The mathematics of tables."""
