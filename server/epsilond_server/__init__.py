"""The epsilond server and command line. docs/architecture.md is the map."""
