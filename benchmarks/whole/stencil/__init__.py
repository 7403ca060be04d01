"""Two plain stencils show what a long loop costs to compile, and how fast a large one runs."""
