"""A Markov persuasion process with finitely many states and outcomes."""

from jaxmpp.model.tabular.belief import PriorBelief
from jaxmpp.model.tabular.build import require_size, tabular
from jaxmpp.model.tabular.env import TabularEnv, require_tables
from jaxmpp.model.tabular.finite import FiniteEnv
from jaxmpp.model.tabular.view import TabularView

__all__ = [
    "FiniteEnv",
    "PriorBelief",
    "TabularEnv",
    "TabularView",
    "require_size",
    "require_tables",
    "tabular",
]
