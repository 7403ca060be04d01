"""This program builds a family tree from aligned DNA."""

import numpy as np


def _kimura_distances(alignment: np.ndarray) -> np.ndarray:
    """Return the substitutions per site between each pair of rows of letters, leaving out gaps."""
    a, c, g, t = ((alignment == ord(letter)).astype(float) for letter in "ACGT")
    purine, pyrimidine = a + g, c + t
    compared = (purine + pyrimidine) @ (purine + pyrimidine).T
    transitions, transversions = a @ g.T + c @ t.T, purine @ pyrimidine.T
    p, q = (transitions + transitions.T) / compared, (transversions + transversions.T) / compared
    return -0.5 * np.log(1 - 2 * p - q) - 0.25 * np.log(1 - 2 * q)


def neighbour_joining(alignment: np.ndarray) -> dict[str, object]:
    """Join the closest pair of lineages until three are left, by Saitou and Nei's method.

    Ties can change the order of the joins, so the tree is summed up by the branch that leads to
    each tip and by its whole length.
    """
    distance = _kimura_distances(alignment)
    tips = len(distance)
    nodes = list(range(tips))
    branch = np.zeros(2 * tips - 3)
    while len(nodes) > 3:
        n = len(nodes)
        totals = distance.sum(axis=1)
        criterion = (n - 2) * distance - totals[:, None] - totals[None, :]
        np.fill_diagonal(criterion, np.inf)
        i, j = sorted(int(k) for k in np.unravel_index(np.argmin(criterion), criterion.shape))

        branch[nodes[i]] = 0.5 * distance[i, j] + (totals[i] - totals[j]) / (2 * (n - 2))
        branch[nodes[j]] = distance[i, j] - branch[nodes[i]]
        merged = 0.5 * (distance[i] + distance[j] - distance[i, j])
        distance[i, :] = distance[:, i] = merged
        distance = np.delete(np.delete(distance, j, axis=0), j, axis=1)
        nodes[i] = 2 * tips - n
        nodes.pop(j)
    branch[nodes] = distance.sum(axis=1) - distance.sum() / 4
    return {"tip_branches": branch[:tips], "tree_length": float(branch.sum())}
