"""Turns planned kernels into schedules, and schedules into C."""
