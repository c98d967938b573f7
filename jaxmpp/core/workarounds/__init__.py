"""Ways round the weak spots of XLA. None changes a result, beyond its rounding.

Each falls back to the plain JAX that it stands for when `switch` turns them off.
"""
