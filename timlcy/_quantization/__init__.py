"""Makes an int8 network from a float one, and checks that it gives the same answers.

`quantize` is the job. `folding` merges normalisation into the weights, `probes` measures the maps
on `samples`, and `rounding` builds an int8 model from those statistics. `comparison` measures how
well it agrees with the float one. If it falls short, `equalising` rescales channels, and
`search` finds the fewest layers that must stay in float.
"""
