"""The filters that take a function of each window: `generic_filter` and `vectorized_filter`.

The function is recorded as a graph, and `lifting` turns that into a formula in the window's taps.
One op then applies the formula at every element, as pads, shifts, stencils and Maps.
"""
