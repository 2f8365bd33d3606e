"""Turns the columns that a caller has into the rows that are sent, and keys back again.

The SDK and the command both read through here. What becomes of a cell depends on that cell alone.
So a column of integers that pandas has turned into floats, because one cell is empty, gives the
same labels as it would without that cell.
"""

from epsilond.columns.libraries import Column
from epsilond.columns.rows import ONLY_KEY

__all__ = ["ONLY_KEY", "Column"]
