"""The CPU target: stages to kernels, schedules and C."""
