"""The high-water mark of a budget: the most that this server has seen the ledger hold of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from epsilond.values.budgets import Amount, Charge
from epsilond_backends.ledgers.interface import Standing, Tally, Terms
from epsilond_server.use_cases.budgets import arithmetic, balances


class Receipt(NamedTuple):
    """Tells a charge from any that might take its number after a restore, even its own retry."""

    sequence: int
    request_id: str
    charged_at: datetime

    @classmethod
    def of(cls, charge: Charge) -> Self:
        return cls(charge.sequence, charge.request_id, charge.charged_at)

    @classmethod
    def last_of(cls, standing: Standing) -> Self | None:
        if standing.tally and standing.last_charge:
            return cls(standing.tally.charge_count, *standing.last_charge)
        return None

    def is_for(self, stored: "Receipt | None") -> bool:
        if stored is None or stored[:2] != self[:2]:
            return False
        # A ledger may keep its times in milliseconds, or in whole seconds.
        step = timedelta(milliseconds=1 if stored.charged_at.microsecond else 1000)
        return abs(stored.charged_at - self.charged_at) < step


@dataclass
class Mark:
    """It holds only what is known to be committed, so whatever is read later must include it."""

    terms: Terms
    tally: Tally
    windows: dict[str, Amount] = field(default_factory=dict)
    receipts: frozenset[Receipt] = frozenset()
    """A history that holds these holds every charge seen. There is one, unless calls raced."""

    def copy(self, windows: Sequence[str] | None) -> "Mark":
        """With the named windows or, for None, all of them."""
        names = self.windows if windows is None else self.windows.keys() & windows
        return replace(self, windows={name: self.windows[name] for name in names})

    def rise(
        self, tally: Tally, windows: Mapping[str, Amount], receipts: Iterable[Receipt]
    ) -> None:
        if tally.charge_count > self.tally.charge_count:
            self.tally = tally
        for name, total in windows.items():
            if name not in self.windows or not arithmetic.fits(total, self.windows[name]):
                self.windows[name] = total
        self.receipts = frozenset(receipts)

    def shortfall(self, standing: Standing) -> str:
        """How a standing that was read after this mark falls short of it. Empty if it does not."""
        seen, found = self.tally, balances.tally(standing)
        if standing.terms != self.terms:
            return "has other terms than before"
        if found.charge_count < seen.charge_count or not arithmetic.fits(seen.spent, found.spent):
            return f"had {_in_words(seen)}, and now has {_in_words(found)}"
        for name, total in self.windows.items():
            now = standing.windows.get(name) or arithmetic.nothing(total)
            if not arithmetic.fits(total, now):
                return f"had spent {total} in the window {name!r}, and now has spent {now}"
        return ""

    def __str__(self) -> str:
        return f"{self.terms.name!r} had {_in_words(self.tally)}"


def _in_words(tally: Tally) -> str:
    return f"spent {tally.spent} by charge {tally.charge_count}"
