"""Schedules to C."""
