"""The best simple scheme for one or more problems that must share it, by SciPy's `milp`.

A signal is chosen among candidates. Each has a meaning, which is a message for every problem, and
a span: the run of outcomes that may send it.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxmpp.advice.demands import NoPolicyError, Obedience
from jaxmpp.core import checks

_MOST_VARIABLES, _MOST_NODES = 50_000, 500
_SEARCH_VARIABLES, _RANDOM_POOLS = 6000, 2000


@dataclass(frozen=True)
class Simplicity:
    """Limits on a rule. `design` describes them."""

    signals: int | None = None
    deterministic: bool = False
    monotone: bool = False
    same_steps: bool = False
    same_states: bool = False

    def __post_init__(self) -> None:
        if self.signals is not None:
            object.__setattr__(
                self, "signals", checks.whole_number("signals", self.signals, 1, 1000)
            )

    def __bool__(self) -> bool:
        return any(vars(self).values())


class SimpleScheme(NamedTuple):
    scheme: Float[np.ndarray, "W N"]
    intended: Int[np.ndarray, "P N"]
    is_best: bool


class _Pieces(NamedTuple):
    """The variables of the candidates that share one meaning. Each is a share of a run of outcomes.

    A candidate's first variable is a switch: it says whether the signal is sent, and bounds the
    candidate's other variables.
    """

    covers: Bool[np.ndarray, "V W"]
    owner: Int[np.ndarray, " V"]
    straddles: Bool[np.ndarray, "V W-1"]  # the gaps between outcomes that only it may pool across


def best_scheme(
    problems: list[Obedience], gains: Float[np.ndarray, "P W M"], limits: Simplicity
) -> SimpleScheme:
    """`gains` is what the sender earns for each unit of probability on an outcome and message."""
    _, outcomes, messages = gains.shape
    sendable = [np.flatnonzero(own.sendable) for own in problems]
    pieces = _pieces(outcomes, messages, limits)
    cells = np.indices((outcomes, messages)).reshape(2, -1)
    terms = np.stack([own.terms(*cells).reshape(outcomes, messages, -1) for own in problems])
    room = max(_SEARCH_VARIABLES // len(pieces.owner), messages, outcomes * (len(problems) > 1))
    meanings = np.array(list(itertools.islice(itertools.product(*sendable), room + 1)))
    if not (has_all := len(meanings) <= room):
        meanings = _likely_meanings(terms, gains, [own.sendable for own in problems])[:room]
    each = np.arange(len(problems))
    terms = terms[each, :, meanings].transpose(0, 2, 1, 3).reshape(len(meanings), outcomes, -1)
    for tightening in (0, 1e-5):  # HiGHS's tolerance may let a near miss through
        scheme, chosen, is_best = _solved(
            terms - tightening * abs(terms), gains[each, :, meanings].sum(1), pieces, limits
        )
        pairs = zip(problems, meanings[chosen].T, strict=True)
        if not limits.deterministic or not any(
            x.deviations(scheme, told).any() for x, told in pairs
        ):
            break
    return SimpleScheme(scheme, meanings[chosen].T, is_best and has_all)


def _pieces(outcomes: int, messages: int, limits: Simplicity) -> _Pieces:
    spans = outcomes * (outcomes + 1) // 2
    size = (spans * (1 if limits.deterministic else 3) if limits.monotone else outcomes) * messages
    if size > _MOST_VARIABLES:
        raise ValueError(
            f"A simple rule for this table needs {size:,} variables, and the limit is "
            f"{_MOST_VARIABLES:,}. Merge similar outcomes."
        )
    if not limits.monotone:
        covers = np.eye(outcomes + 1, outcomes, -1, bool)
        return _Pieces(covers, np.zeros(outcomes + 1, int), np.zeros_like(covers[:, 1:]))
    places, (first, last) = np.arange(outcomes), (x[:, None] for x in np.triu_indices(outcomes))
    runs = [(first <= places) & (places <= last)]
    if not limits.deterministic:  # its two ends may be shared with its neighbours
        runs = [
            (first < places) & (places < last),
            places == first,
            (places == last) & (last > first),
        ]
    straddles = np.zeros((spans, len(runs), outcomes - 1), bool)
    straddles[:, 0] = (first <= places[:-1]) & (places[:-1] < last) & (len(runs) > 1)
    owner = np.arange(spans).repeat(len(runs))
    return _Pieces(
        np.stack(runs, 1).reshape(-1, outcomes), owner, straddles.reshape(len(owner), -1)
    )


def _likely_meanings(
    terms: Float[np.ndarray, "P W M C"], gains: Float[np.ndarray, "P W M"], sendable: list
) -> Int[np.ndarray, "J P"]:
    """A sample of the meanings: those of single outcomes, of silence, and of random pools."""
    outcomes, random = gains.shape[1], np.random.default_rng(0)
    pools = random.random((_RANDOM_POOLS, outcomes)) < random.random((_RANDOM_POOLS, 1))
    pools = np.vstack([np.eye(outcomes), np.ones(outcomes), pools * random.random(pools.shape)])
    choices = []
    for own, gain, can in zip(terms, gains, sendable, strict=True):
        is_followed = (np.tensordot(pools, own, 1) >= 0).all(2) & can
        choices.append(np.where(is_followed, pools @ gain, -np.inf).argmax(1))
    meanings, first, count = np.unique(choices, return_index=True, return_counts=True, axis=1)
    return meanings.T[np.lexsort((-count, first > outcomes))]


def _solved(
    terms: Float[np.ndarray, "J W C"],
    gains: Float[np.ndarray, "J W"],
    pieces: _Pieces,
    limits: Simplicity,
) -> tuple[Float[np.ndarray, "W N"], Int[np.ndarray, " N"], bool]:
    """The scheme, the meaning of each of its signals, and whether it is sure to be the best."""
    from scipy import sparse  # slow to import
    from scipy.optimize import Bounds, LinearConstraint, milp

    is_switch = np.diff(pieces.owner, prepend=-1) > 0
    effects, most = _rescaled(terms, pieces, is_switch | limits.deterministic)
    losses, is_open = _losses(gains) @ pieces.covers.T * most, most > 0
    if limits.deterministic and limits.monotone:  # a span needs only its best meaning
        is_open &= np.arange(len(losses))[:, None] == np.where(is_open, losses, np.inf).argmin(0)
    (meaning, piece), effects, most = np.nonzero(is_open), effects[is_open], most[is_open]
    # Each outcome's shares sum to 1. As differences from the last outcome's, the sums are sparse.
    changes = sparse.csr_array(np.diff(1.0 * pieces.covers, prepend=0))[piece].T * most
    is_switch, is_first = is_switch[piece], 1.0 * (np.arange(terms.shape[1]) == 0)
    candidate, size = is_switch.cumsum() - 1, len(piece)

    variable, constraint = np.nonzero(effects)
    rows = np.unique(candidate[variable] * terms.shape[2] + constraint, return_inverse=True)[1]
    obedience = sparse.coo_array(
        (effects[variable, constraint], (rows, variable)), (len(rows) and rows.max() + 1, size)
    )
    itself = sparse.eye_array(size, format="csr")
    constraints = [
        (obedience, 0, np.inf),
        (changes, is_first, is_first),
        ((itself[np.flatnonzero(is_switch)[candidate]] - itself)[~is_switch], 0, np.inf),
        (sparse.csr_array(1.0 * pieces.straddles)[piece].T, 0, 1),
        (1.0 * is_switch[None], 0, limits.signals or np.inf),
    ]
    is_integer = limits.deterministic | (is_switch & bool(limits.signals or limits.monotone))
    found = size and milp(
        losses[is_open],
        constraints=[LinearConstraint(*parts) for parts in constraints],
        integrality=is_integer,
        bounds=Bounds(0, 1),
        options={"node_limit": _MOST_NODES, "mip_rel_gap": 1e-7, "presolve": False},
    )
    if not found or found.x is None:
        raise NoPolicyError(
            "No rule this simple was found that receivers are sure to follow. Allow more signals, "
            "or a smaller margin or error in the prior."
        )
    shares = np.where(is_integer, found.x.round(), found.x * most)
    is_used = (
        (shares[is_switch] > 0)[candidate] & (shares > 1e-9) & (pieces.covers.sum(1) > 0)[piece]
    )
    used, column = np.unique(candidate[is_used], return_inverse=True)
    scheme = np.zeros((len(used), terms.shape[1]))
    np.add.at(scheme, column, shares[is_used, None] * pieces.covers[piece[is_used]])
    return (scheme / scheme.sum(0)).T, meaning[is_switch][used], found.status == 0


def _rescaled(
    terms: Float[np.ndarray, "J W C"], pieces: _Pieces, is_whole: Bool[np.ndarray, " V"]
) -> tuple[Float[np.ndarray, "J V C"], Float[np.ndarray, "J V"]]:
    """Constraints that suit HiGHS's absolute tolerances, and the most that each share can be.

    Each share is rescaled by its upper bound. A positive coefficient is capped where it far
    exceeds the sum of the negative ones that it must offset.
    """
    owner, starts = pieces.owner, np.unique(pieces.owner, return_index=True)[1]
    effects = pieces.covers @ terms
    effects *= abs(effects) > 1e-13 * (pieces.covers @ abs(terms))  # a tie stays one

    def total(amounts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(amounts.clip(0), starts, 1)[:, owner]

    most = np.divide(total(effects), -effects, out=np.ones_like(effects), where=effects < 0).min(2)
    most = np.where(is_whole, most > 1 - 1e-9, most.clip(0, 1) * (most > 1e-9))
    most *= most[:, starts[owner]]
    effects *= most[..., None]
    effects = np.minimum(effects, np.where(is_whole, 1, 1e4)[:, None] * total(-effects))
    scale = np.minimum(total(effects), total(-effects))
    return effects / np.where(scale > 0, scale, 1), most


def _losses(gains: Float[np.ndarray, "J W"]) -> Float[np.ndarray, "J W"]:
    """Losses against each outcome's median gain, in units that no one huge payoff inflates."""
    losses = np.quantile(gains, 0.5, 0, method="higher") - gains
    sizes = abs(losses[losses != 0])
    unit = np.quantile(sizes, 0.25, method="lower") if sizes.size else 1
    return np.clip(losses / unit, -1e13, 1e13)
