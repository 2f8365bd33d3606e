"""From raw rows to a private table. docs/aggregation.md gives the argument for its privacy."""
