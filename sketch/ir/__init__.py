"""The values that the steps of the compiler hand on: graphs, views, indices and stages."""
