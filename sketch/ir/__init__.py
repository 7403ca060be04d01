"""The values that every step hands on: graphs, views, indices, regions and stages."""
