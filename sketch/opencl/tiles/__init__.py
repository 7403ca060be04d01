"""Kernels in which a work-group computes one tile of the result, in passes through local memory.

Pools, small depthwise convolutions, filters and shifted slices all become passes (`of_stages`,
`of_pipelines`). `kernels` joins those into kernels, `layout` finds each tile's span with its halo,
`sizing` picks the size of the tiles, and `emit` writes the C.
"""
