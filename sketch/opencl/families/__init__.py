"""A module for each kind of stage. Each gives the launches that compute one."""
