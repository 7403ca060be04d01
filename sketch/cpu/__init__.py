"""The CPU target, which turns stages and pipelines into kernels, schedules and C."""
