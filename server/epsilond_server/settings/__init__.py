"""The settings of a server. Each is both a flag and an EPSILOND_* variable."""
