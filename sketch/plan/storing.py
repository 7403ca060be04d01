"""Decides whether a value is stored, or computed again wherever it is read."""


def gain_of_storing(times: float, computing: float, storing: float) -> float:
    """Returns what is saved by storing an element that would otherwise be computed `times` over.

    `computing` is the cost of computing it once, and `storing` that of writing it and reading it
    back. The target supplies both, in any one unit. Storing pays if the gain is positive.
    """
    return (times - 1) * computing - storing
