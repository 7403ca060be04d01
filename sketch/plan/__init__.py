"""The planner, which turns a graph into stages and pipelines. It knows no target."""
