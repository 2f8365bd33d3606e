"""The `epsilond` command."""
