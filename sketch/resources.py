"""Finds the folders of C and Jinja files."""

from pathlib import Path


def resource_folder(name: str) -> Path:
    """`templates` or `runtime`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    inside = package / name
    return inside if inside.is_dir() else package.parent / name
