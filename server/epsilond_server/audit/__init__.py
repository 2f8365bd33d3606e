"""Measures from outside how much a mechanism leaks. docs/audit.md says what that proves."""
