"""Charges a release to its budget."""

from epsilond.errors import FailedPrecondition
from epsilond.values.spend import Spend
from epsilond_server.use_cases.context import Caller
from epsilond_server.use_cases.releases import Release, T


class Spending:
    def release(self, spend: Spend | None, caller: Caller, release: Release[T]) -> T:
        if spend is not None:
            raise FailedPrecondition("this server has no ledger", field="spend.budget")
        return release.draw()
