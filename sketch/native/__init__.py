"""Compiler discovery, the disk cache, and loading and launching through cffi."""
