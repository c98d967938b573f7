"""`vmap` that keeps the batch axis last in every intermediate array, for our own code.

`jax.vmap` puts it first, which leaves a processor only axes of length 2 to 8 to vectorise over.
This walks the traced program instead. Most operations count their axes from the front, so they
apply as they are to arrays with one more axis at the back. The rest go through `jax.vmap`, and so
does all of a user's code, as `boundary` describes.
"""

from jaxmpp.core.workarounds.lanes.boundary import as_pytree, suits_lanes
from jaxmpp.core.workarounds.lanes.call import preferring_lanes
from jaxmpp.core.workarounds.lanes.walk import in_lanes, map_in_lanes

__all__ = ["as_pytree", "in_lanes", "map_in_lanes", "preferring_lanes", "suits_lanes"]
