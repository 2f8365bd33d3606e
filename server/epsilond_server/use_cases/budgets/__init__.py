"""Budgets: their arithmetic, their standing, and the calls of BudgetService."""
