"""A module for each kind of stage, with a function that returns the launches that compute one."""
