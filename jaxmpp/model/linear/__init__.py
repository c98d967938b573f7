"""A linear Markov persuasion process: public contexts, a continuous outcome, any state space."""

from jaxmpp.model.linear.belief import MeanBelief
from jaxmpp.model.linear.build import linear
from jaxmpp.model.linear.env import LinearEnv
from jaxmpp.model.linear.states import StateSpace
from jaxmpp.model.linear.view import LinearQ, LinearView

__all__ = ["LinearEnv", "LinearQ", "LinearView", "MeanBelief", "StateSpace", "linear"]
