"""Tests a backend against its interface's contract. docs/plugins.md is the guide.

In pytest:

    @pytest.mark.parametrize("check", checks_for("my_backend"), ids=str)
    def test_contract(check):
        check.run()
"""

from epsilond_server.conformance.check import Check, Violation
from epsilond_server.conformance.lookup import checks_for

__all__ = ["Check", "Violation", "checks_for"]
