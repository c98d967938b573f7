"""Ways round the weak spots of the compiler."""
