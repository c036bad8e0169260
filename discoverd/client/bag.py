"""A collection whose snapshots share all that has not changed between them."""

PAGE = 256
type Pages[T] = tuple[tuple[T, ...], ...]  # all but the last are full


class Bag[T]:
    """Values by name, in no order. The last fills the gap that one leaves, so few ever move."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._names: list[str] = []
        self._values: list[T] = []
        self._pages: Pages[T] = ()
        self._changed: set[int] = set()  # the pages that are out of date

    def __len__(self) -> int:
        return len(self._values)

    def get(self, name: str) -> T | None:
        place = self._places.get(name)
        return None if place is None else self._values[place]

    def put(self, name: str, value: T) -> None:
        place = self._places.setdefault(name, size := len(self._values))
        if place == size:
            self._names.append(name)
            self._values.append(value)
        else:
            self._values[place] = value
        self._changed.add(place // PAGE)

    def remove(self, name: str) -> None:
        gap, last, value = self._places.pop(name), self._names.pop(), self._values.pop()
        if last != name:
            self._places[last], self._names[gap], self._values[gap] = gap, last, value
        self._changed.update((gap // PAGE, len(self._values) // PAGE))

    def snapshot(self) -> Pages[T]:
        if self._changed:
            pages = list(self._pages)
            for number in sorted(self._changed):
                page = tuple(self._values[number * PAGE : (number + 1) * PAGE])
                pages[number : number + 1] = [page]
            self._pages = tuple(filter(None, pages))
            self._changed.clear()
        return self._pages
