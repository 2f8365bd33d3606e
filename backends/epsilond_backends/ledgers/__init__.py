"""Ledgers keep budgets, their charges, and the answers that retries are given."""
