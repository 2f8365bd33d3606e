"""Accountants: what a tree of events costs in privacy."""
