"""Graphs, stages and plans as text, for `print`, `explain(detail=True)` and the head of the C."""
