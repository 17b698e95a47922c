"""The upper level of token lists: a few groups of tokens for each stratum of passages.

Each group's tokens are later clustered on their own, into lists. So no step compares a token with every list,
and none needs more than a few groups in memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..codecs.kmeans import ByteTokens, Centroids, kmeans
from ..core.caching import cached_property
from ..core.tokens import TokenSets
from ..kernels import lists
from ..kernels.clustering import MAX_CENTROIDS
from .centers import Moments
from .strata import Profile, profile, typical
from .trained_state import MAX_PARTITIONS

TOKENS_A_LIST = 150
_MOST_LISTS = 2048  # in a group. Only tokens that are nearly all alike make a group so large
_SAMPLED_A_GROUP = 16  # tokens, at least
_ROUNDS = 4
_USUAL_BAND, _BANDS = (
    1.7,
    16,
)  # the first band ends at this times the median squared length; each next at twice that


def _frame(sets: TokenSets) -> np.ndarray:
    """How to move tokens, and queries, so that their products change only by a constant for each query.

    Its rows are the centre, which tokens lose; its direction; and how much of their part along that is
    added to tokens and to queries. In a narrow cone a query lies almost wholly along it, and would magnify
    every error there. So tokens are stretched along it, and queries shrunk, until the two are level.
    """
    tokens = np.concatenate(sets.arrays)
    center = tokens.mean(axis=0, dtype=np.float64)
    length = np.linalg.norm(center) + 1e-30
    axis = center / length
    stretch = np.sqrt(length / ((tokens @ axis.astype(np.float32)).std() + 1e-30)).clip(1, 32)
    return np.array([center, axis, (stretch - 1) * axis, (1 / stretch - 1) * axis], np.float32)


def _groups(tokens: ByteTokens, weight: float, threads: int | None) -> tuple[np.ndarray, ...]:
    """Centroids, spreads and ceilings for one stratum.

    A long token can win a match from far away, where its neighbours' centroid would never be probed. So
    tokens are first divided into bands by their length, and most collections are all one band.
    """
    squares, found = tokens.squares(), []
    ceilings = _USUAL_BAND * np.median(squares).clip(1e-30) * 2.0 ** np.arange(_BANDS)
    bands = np.searchsorted(ceilings[:-1], squares)
    for band in np.unique(bands):
        own = np.flatnonzero(bands == band)
        count = min(
            2 * np.sqrt(weight * len(own) / TOKENS_A_LIST), len(own) / _SAMPLED_A_GROUP, MAX_CENTROIDS
        )
        clusters = kmeans(tokens.take(own), int(count) if count > 16 else 1, 2 * _ROUNDS, threads)
        found.append((clusters.centroids, clusters.spreads, np.full(len(clusters.spreads), ceilings[band])))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


@dataclass(frozen=True, eq=False)
class TokenGroups:
    centers: np.ndarray  # of the partitions, which with `typicals` define the strata
    typicals: np.ndarray
    strata: np.ndarray  # the number of each stratum that has been met
    frames: np.ndarray
    starts: np.ndarray  # each stratum's first group, and the end of the last one's
    centroids: np.ndarray
    spreads: np.ndarray
    ceilings: np.ndarray  # the greatest squared length in each group's band. A stratum's last band has no end

    @classmethod
    def train(cls, sample: TokenSets, tokens: int, threads: int | None) -> "TokenGroups":
        """For a collection of so many tokens."""
        moments = Moments(sample)
        centers = moments.centers(MAX_PARTITIONS)
        partitions = moments.nearest(centers)
        used = np.unique(partitions)
        typicals = [typical(sample.take(np.flatnonzero(partitions == at)), centers[at]) for at in used]
        frames, centroids = (
            np.empty((0, 4, sample.dim), np.float32),
            np.empty((0, lists.padded(sample.dim)), np.float32),
        )
        nothing = np.empty(0, np.int32), frames, np.zeros(1, np.int64), centroids, np.empty(0, np.float32)
        bare = cls(centers[used], np.array(typicals), *nothing, np.empty(0))
        return bare.grown(sample, bare.profile(sample).strata, tokens / sample.lengths.sum(), threads)

    def profile(self, sets: TokenSets) -> Profile:
        moments = Moments(sets)
        return profile(sets, moments, moments.nearest(self.centers), self.centers, self.typicals)

    def grown(
        self, sets: TokenSets, numbers: np.ndarray, weight: float, threads: int | None
    ) -> "TokenGroups":
        """With groups for the new ones among these strata. Each token stands for `weight` of them."""
        groups = self
        for number in np.setdiff1d(numbers, self.strata):
            members = sets.take(np.flatnonzero(numbers == number))
            frame = _frame(members)
            centroids, spreads, ceilings = _groups(ByteTokens.of(members, frame), weight, threads)
            groups = replace(
                groups,
                strata=np.append(groups.strata, number),
                frames=np.concatenate([groups.frames, frame[None]]),
                starts=np.append(groups.starts, groups.starts[-1] + len(centroids)),
                centroids=np.concatenate([groups.centroids, centroids]),
                spreads=np.append(groups.spreads, spreads),
                ceilings=np.append(groups.ceilings, ceilings),
            )
        return groups

    @cached_property
    def _bands(self) -> list[dict[int, Centroids]]:
        """For each stratum, its bands' centroids, by their first group."""
        found = []
        for start, stop in pairwise(self.starts.tolist()):
            firsts = (start + np.unique(self.ceilings[start:stop], return_index=True)[1]).tolist()
            found.append(
                {first: Centroids(self.centroids[first:end]) for first, end in pairwise([*firsts, stop])}
            )
        return found

    def assign(self, sets: TokenSets, stratum: int, threads: int | None) -> tuple[ByteTokens, np.ndarray]:
        """The tokens of passages in the stratum at this place, in its frame, and each one's group."""
        tokens, bands = ByteTokens.of(sets, self.frames[stratum].copy()), self._bands[stratum]
        labels = np.empty(len(tokens.scales), np.int32)
        own = np.searchsorted(self.ceilings[list(bands)[:-1]], tokens.squares()) if len(bands) > 1 else None
        for band, (first, centroids) in enumerate(bands.items()):
            members = slice(None) if own is None else np.flatnonzero(own == band)
            labels[members] = first + centroids.nearest(tokens.take(members), threads)
        return tokens, labels

    def headers(self) -> np.ndarray:
        """Each stratum's groups as `kernels.lists` scores them, end to end."""
        parts = (np.split(array.copy(), self.starts[1:-1]) for array in (self.centroids, self.spreads))
        return np.concatenate(list(map(lists.write_header, *parts)))

    def arrays(self) -> Mapping[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def group_block(tokens: ByteTokens, rows: np.ndarray, dim: int) -> tuple[np.ndarray, int, int]:
    """Cluster one group's tokens. Returns its block, and how many lists and entries that has."""
    found = kmeans(tokens, min(-(-len(rows) // TOKENS_A_LIST), _MOST_LISTS), _ROUNDS)
    header = lists.write_header(found.centroids, found.spreads)
    body, entries = lists.write_block(header, *tokens, rows, found.labels, dim)
    return np.concatenate([header, body]), len(found.centroids), entries
