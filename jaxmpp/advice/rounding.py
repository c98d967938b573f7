"""Rounding a policy for print, so that it stays persuasive. 3/7 is obeyed where 0.43 is not.

Each scheme moves to nearby decimals that are persuasive in exact fractions of the table as it was
typed, and that use no action which the exact scheme does not use at that outcome. Where ties leave
no such decimals, the scheme is given in fractions.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxmpp.advice.demands import Demands, Obedience, slacks
from jaxmpp.files.labelled import Model, Table
from jaxmpp.files.policies import Rule

Group = Sequence[tuple[int, int]]  # the steps and states that share one scheme
Exact = Shaped[np.ndarray, " E"]  # of Fractions
DECIMALS = (6, 8, 10, 12, 15)
_MOST_LOSS = 1e-5  # as a share of how much the sender's payoff varies under the scheme
_MOST_INTEGERS = 30


class Rounded(NamedTuple):
    rule: Rule
    decimals: int
    fractions: Shaped[np.ndarray, "H S W N"] | None  # where decimals cannot do


def rounded(
    model: Model, demands: Demands, rule: Rule, q: Table, groups: Sequence[Group]
) -> Rounded:
    known: dict[tuple, tuple] = {}
    scheme, places, solved = rule.scheme.copy(), DECIMALS[0], []
    for group in groups:
        members = [(Obedience(model, demands, *at), rule.intended[at]) for at in group]
        distinct = {(own.key, told.tobytes()): (own, told) for own, told in members}
        given = rule.scheme[group[0]]
        key = (given.round(13).tobytes(), *distinct)
        if key not in known:
            gains = [model.by_message(q[at])[:, rule.intended[at]] for at in group]
            gain = np.mean(gains, 0)
            gain = model.prior[group[0]][:, None] * gain, model.prior[group[0]]
            known[key] = _rounded_scheme(given, list(distinct.values()), *gain)
        exact, floats, decimals = known[key]
        scheme[tuple(np.transpose(group))] = floats
        places = max(places, decimals or DECIMALS[-1])
        solved.append((group, exact))
    fractions = None
    if any(decimals is None for *_, decimals in known.values()):
        fractions = np.full(scheme.shape, Fraction())
        for group, exact in solved:
            fractions[tuple(np.transpose(group))] = exact
    return Rounded(rule._replace(scheme=scheme), places, fractions)


def _rounded_scheme(
    scheme: Float[np.ndarray, "W N"],
    members: list[tuple[Obedience, np.ndarray]],
    gain: Float[np.ndarray, "W N"],
    prior: Float[np.ndarray, " W"],
) -> tuple[np.ndarray, np.ndarray, int | None]:
    """The scheme in fractions and in floats, and its number of decimals if it has one."""
    gain = gain - prior[:, None] * (gain * scheme).sum()
    allowed_loss = _MOST_LOSS * (abs(gain) * scheme).sum()

    def attempts() -> Iterator[tuple[_Support, Exact | None, int | None]]:
        used = _Support(scheme, scheme > 0, members)
        used = _Support(
            scheme, used.without_negligible(abs(gain) * scheme > allowed_loss / 10), members
        )
        yield from ((used, x, decimals) for decimals in DECIMALS for x in used.near(decimals))
        yield used, used.vertex(), None
        # A constraint is missed by less than the solver can see, so the exact scheme reveals more.
        everything = np.indices(scheme.shape).reshape(2, -1)
        harmless = np.all(
            [(own.terms(everything[0], told[everything[1]]) >= 0).all(1) for own, told in members],
            0,
        )
        wider = _Support(scheme, used.mask | harmless.reshape(scheme.shape), members)
        yield from ((wider, x, decimals) for decimals in DECIMALS for x in wider.near(decimals))

    for support, chances, decimals in attempts():
        if chances is not None and support.is_persuasive(chances):
            exact = np.full(scheme.shape, Fraction())
            exact[support.mask] = chances
            floats = np.zeros(scheme.shape)
            floats[support.mask] = chances
            if (gain * (scheme - floats)).sum() <= allowed_loss + 1e-13 * abs(gain)[
                floats > 0
            ].max():
                return exact, floats, decimals
    raise ValueError(
        "The best policy leaves receivers so near to a tie that no printed form of it is sure to "
        "be followed. Give a small margin."
    )


class _Support:
    """The entries of a scheme that may be positive, with their exact terms in the constraints."""

    def __init__(
        self, scheme: Float[np.ndarray, "W N"], mask: Bool[np.ndarray, "W N"], members: list
    ) -> None:
        self.mask, (self.outcomes, self.signals) = mask, np.nonzero(mask)
        self.chances = (scheme / (scheme * mask).sum(1, keepdims=True))[mask]
        self.is_free = mask.sum(1)[self.outcomes] > 1
        terms = [own.terms(self.outcomes, told[self.signals], exact=True) for own, told in members]
        self.terms = np.concatenate(terms, 1)
        self.sizes = abs(self.terms.astype(float))

    def sums(self, terms: np.ndarray, chances: np.ndarray) -> Shaped[np.ndarray, "N C"]:
        return slacks(terms, chances, self.signals, self.mask.shape[1])

    def is_persuasive(self, chances: Exact) -> bool:
        return bool((chances >= 0).all() and (self.sums(self.terms, chances) >= 0).all())

    def without_negligible(self, is_valuable: Bool[np.ndarray, "W N"]) -> Bool[np.ndarray, "W N"]:
        """The mask without a solver's tiny probabilities, unless they add value or obedience."""
        is_large = self.chances > 1e-8
        scale = self.sums(self.sizes, self.chances * is_large)[self.signals]
        helps = (self.terms > 0) & (self.sizes * self.chances[:, None] > 1e-7 * scale) & (scale > 0)
        mask = self.mask.copy()
        mask[self.mask] = is_large | helps.any(1) | is_valuable[self.mask]
        return mask

    def near(self, decimals: int) -> Iterator[Exact]:
        """The nearest decimals, and then the nearest that a small program finds persuasive."""
        whole = 10**decimals
        units = self._whole(self.chances * whole, whole)
        yield units.astype(object) * Fraction(1, whole)
        if self.is_free.any() and (shift := self._shift(units, max(1e3, 1e-8 * whole))) is not None:
            units[self.is_free] += self._whole(shift, 0, self.is_free)
            yield units.astype(object) * Fraction(1, whole)

    def _whole(
        self, amounts: np.ndarray, total: int, part: np.ndarray | slice = np.s_[:]
    ) -> np.ndarray:
        """Whole numbers near the amounts, with this total for each outcome: largest remainders."""
        outcomes, units = self.outcomes[part], np.floor(amounts).astype(np.int64)
        spare = np.full(len(self.mask), total)
        np.subtract.at(spare, outcomes, units)
        order = np.lexsort((units - amounts, outcomes))
        rank = np.arange(len(order)) - np.searchsorted(outcomes, outcomes)
        units[order] += rank < spare[outcomes]
        return units

    def _matrices(self, chosen: Bool[np.ndarray, "N C"]) -> tuple[np.ndarray, np.ndarray]:
        """The matrices, over the free entries, of the chosen constraints and each outcome's sum."""
        signal, column = np.nonzero(chosen)
        terms = self.terms[self.is_free][:, column].T
        outcomes = self.outcomes[self.is_free]
        is_own = self.signals[self.is_free] == signal[:, None]
        return is_own * terms, outcomes == np.unique(outcomes)[:, None]

    def _shift(self, units: np.ndarray, reach: float) -> np.ndarray | None:
        """The least change to the free entries that meets every constraint.

        A few entries change by whole units. Many change by real amounts, with room to round them.
        """
        from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import

        slack = self.sums(self.terms, units.astype(object)).astype(float)
        movable = self.sums(self.sizes, 1.0 * self.is_free)
        if (slack < -reach * movable).any():
            return None
        is_whole, is_near = self.is_free.sum() <= _MOST_INTEGERS, slack < (reach + 1) * movable
        rows, sums = (x.astype(float) for x in self._matrices(is_near))
        sizes = np.ma.masked_equal(abs(rows), 0)
        scale = np.ma.filled(np.sqrt(sizes.min(1) * sizes.max(1)), 1)
        needed = (movable * (not is_whole) - slack)[is_near] / scale
        up_and_down = np.kron([1, -1], np.concatenate([rows / scale[:, None], sums]))
        found = milp(
            np.ones(up_and_down.shape[1]),
            constraints=LinearConstraint(
                up_and_down,
                np.append(needed, np.zeros(len(sums))),
                np.append(np.full(len(rows), np.inf), np.zeros(len(sums))),
            ),
            integrality=is_whole,
            bounds=Bounds(
                0, np.append(np.full(rows.shape[1], reach), units[self.is_free].clip(0, reach))
            ),
            options={"node_limit": 500, "mip_rel_gap": 0.5},
        )
        return None if found.x is None else np.subtract(*found.x.reshape(2, -1)).round(4)

    def vertex(self) -> Exact | None:
        """The fractions at which the constraints that are nearly tight are exactly so."""
        chances = next(self.near(12))
        slack = self.sums(self.terms, chances)
        is_tight = slack < 1e-7 * self.sums(self.sizes, self.chances)
        rows, sums = self._matrices(is_tight)
        system = np.block(
            [[sums * Fraction(1), np.zeros((len(sums), 1), int)], [rows, -slack[is_tight][:, None]]]
        )
        pivots = {}
        for place, row in enumerate(system):  # Gauss-Jordan elimination, for the change
            if (columns := np.flatnonzero(row[:-1])).size:
                pivots[columns[0]], pivot = place, row / row[columns[0]]
                system -= system[:, columns[0], None] * pivot
                system[place] = pivot
        for column, place in pivots.items():
            chances[np.flatnonzero(self.is_free)[column]] += system[place, -1]
        return chances
