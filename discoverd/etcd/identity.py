"""Decides which cluster to follow, from the cluster id that each endpoint has given. No I/O.

A majority of the configured endpoints settles the id, and only another majority changes it. Until
one has, most of those that have answered are followed provisionally, and on a tie none is.
"""

from collections import Counter
from collections.abc import Collection


class Identity:
    """Ids are etcd's. 0 stands for none."""

    def __init__(self, voters: Collection[str], settled: int) -> None:
        self.followed = self.settled = settled
        self._voters = voters
        self._trusted = {settled}
        # An answer stands while its endpoint is down, or a blip would hand over to a stray one.
        self._answers: dict[str, int] = {}

    def hear(self, url: str, cluster: int) -> None:
        if url in self._voters:
            self._answers[url] = cluster

    def miss(self, url: str) -> None:
        """The endpoint has failed. It takes live answers to overturn a settled id."""
        if self.settled and self._answers.get(url) != self.settled:
            self._answers.pop(url, None)

    def decide(self, waited: bool) -> None:
        """`waited`: the endpoints that have not answered have had their time."""
        ranked = Counter(self._answers.values()).most_common(2)
        leader, votes = ranked[0] if ranked else (0, 0)
        rivals = ranked[1][1] if len(ranked) > 1 else 0
        if 2 * votes > len(self._voters):
            self.followed = self.settled = leader
            self._trusted.add(leader)
        elif not self.settled and (waited or self.followed):
            self.followed = leader if votes > rivals else 0

    @property
    def strays(self) -> dict[str, int]:
        """The endpoints of other clusters than the one followed. On a tie, all."""
        disputed = self.followed or len(set(self._answers.values())) > 1
        return {u: c for u, c in self._answers.items() if disputed and c != self.followed}

    @property
    def doubtful(self) -> list[str]:
        """The endpoints whose next answer could change the choice."""
        return [url for url in self._voters if self._answers.get(url) != self.followed]

    def disowns(self, cluster: int) -> bool:
        """Whether following that cluster was a guess, which other endpoints now contradict."""
        return cluster not in self._trusted and cluster in self.strays.values()
