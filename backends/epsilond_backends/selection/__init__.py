"""Private selection: which keys may be published, and which candidates are best."""
