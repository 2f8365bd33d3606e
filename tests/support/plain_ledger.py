"""A ledger plugin with only what the first release asked for, and times in whole seconds."""

import pickle
import threading
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from epsilond_backends.ledgers.interface import Claim, Ledger, Standing

_lock = threading.Lock()


class PlainLedger(Ledger):
    """`plain://PATH`: one file, read for every call. One process may write at a time."""

    def __init__(self, url):
        super().__init__(url)
        self._path = Path(url.removeprefix("plain://"))

    def create(self, terms):
        with _lock:
            if terms.name in (store := self._load()):
                return False
            self._save(store | {terms.name: (terms, datetime.now(UTC), [])})
            return True

    def read(self, budget, *, request_id=None, windows=()):
        if (found := self._load().get(budget)) is None:
            return None
        terms, created_at, entries = found
        totals = {name: total for entry in entries for name, total in entry.windows.items()}
        used = next((entry for entry in entries if entry.charge.request_id == request_id), None)
        return Standing(
            terms=terms,
            created_at=created_at,
            tally=entries[-1].tally if entries else None,
            windows={name: totals[name] for name in totals if windows is None or name in windows},
            claim=used and Claim(caller=used.charge.caller, fingerprint=used.fingerprint),
            ledger_time=datetime.now(UTC),
        )

    def read_all(self):
        return [self.read(name) for name in self._load()]

    def append(self, seen, request_id, windows, decide):
        with _lock:
            if entry := decide(self.read(seen.terms.name, request_id=request_id, windows=windows)):
                second = entry.charge.charged_at.replace(microsecond=0)
                entry = replace(entry, charge=replace(entry.charge, charged_at=second))
                store = self._load()
                store[seen.terms.name][2].append(entry)
                self._save(store)

    def answer(self, budget, request_id):
        entries = self._load()[budget][2]
        return next((e.answer for e in entries if e.charge.request_id == request_id), None)

    def charges(self, budget, *, after, limit):
        return [entry.charge for entry in self._load()[budget][2][after : after + limit]]

    def delete_expired_answers(self):
        return 0

    def close(self):
        pass

    def _load(self):
        return pickle.loads(self._path.read_bytes()) if self._path.exists() else {}

    def _save(self, store):
        draft = self._path.with_suffix(".new")
        draft.write_bytes(pickle.dumps(store))
        draft.replace(self._path)
