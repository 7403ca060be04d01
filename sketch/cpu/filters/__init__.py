"""Turns a pipeline into passes over rows, which hand their results on through rings."""
