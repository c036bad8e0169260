"""A service's filtered views, kept in step with its table."""

from collections.abc import Callable

from discoverd.catalog.draft import Draft
from discoverd.catalog.selection import Selection, shifts
from discoverd.catalog.table import Move, Table
from discoverd.catalog.view import View
from discoverd.config.filters import Filter

Charge = Callable[[View, int], None]  # is told how many bytes a view may be keeping


class Narrowed(dict[Filter, View]):
    def add(self, whole: View, table: Table, filter_: Filter, charge: Charge) -> View:
        members = Selection(table, filter_, lambda size: charge(self[filter_], size))
        view = self[filter_] = View(whole.service, filter_, members, whole.cache.stopwatch)
        return view

    def drop(self, filter_: Filter) -> None:
        self.pop(filter_).close()

    def apply(self, table: Table, moves: list[Move]) -> dict[View, set[bytes] | None]:
        """Return the keys that have changed in each view."""
        changed = {}
        for filter_, shift in shifts(self, moves).items():
            _selection(self[filter_]).shift(table, shift)
            changed[self[filter_]] = shift.changed()
        return changed

    def install(self, draft: Draft) -> None:
        for filter_, view in self.items():
            _selection(view).shift(draft.table, draft.shift(filter_))
            view.forget_encodings()


def _selection(view: View) -> Selection:
    assert isinstance(view.members, Selection)
    return view.members
