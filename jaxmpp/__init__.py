"""Markov persuasion processes, and the OP4 learner, in JAX.

`__init__.pyi` lists the public names. Each is imported on first use, so that the command line
starts quickly, and so that solving does not wait for the plotting libraries.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
