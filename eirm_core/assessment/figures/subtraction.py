"""What adding and subtracting the rows of some tables gives away, and which rows can be shown all the same.

An atom is a set of students whom no table tells apart. A row is a sum over atoms, so a vector of 0 and 1, and a reader
can work out any vector in the span of the rows shown. A leak is such a vector of 0, 1 and -1 that rests on too few
students or schools.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

ROUNDING = 1e-7


@dataclass(frozen=True)
class Limit:
    """A figure must rest on at least `fewest` units, which are students or schools.

    students : (n_units, n_atoms) how many each unit has in each atom
    worth    : (n_units,) what each counts for. The students of an atom stand in one row, and are worth their number
    """

    name: str
    fewest: int
    students: sparse.csr_array
    worth: np.ndarray

    def count(self, sets: sparse.csr_array) -> np.ndarray:
        """The units in each of some sets of atoms (n_sets, n_atoms)."""
        return (sets @ self.students.T > 0) @ self.worth

    def shares(self, atoms: np.ndarray) -> sparse.csr_array:
        """(n_units, n): how each unit's students are spread over these atoms."""
        own = self.students[:, atoms]
        return sparse.csr_array(own / np.maximum(own.sum(1), 1)[:, None])


def leaks(rows: sparse.csr_array, limit: Limit) -> Iterator[np.ndarray]:
    """Vectors (n_atoms,) in the span of the rows (n_rows, n_atoms). Each atom of any leak is in one of these."""
    atoms, basis = _suspects(rows, limit)
    shares, covered = limit.shares(atoms), np.zeros(len(atoms), bool)
    for atom in np.argsort(-(basis**2).sum(1), kind="stable"):
        if covered[atom]:
            continue
        # A vector's entry here is its weighted product with this projection, so the projection bounds it.
        projection = basis @ basis[atom]
        if (limit.fewest - 1) * (shares @ np.abs(projection)).max() < 1 - ROUNDING:
            continue
        vector = projection / projection[atom]
        if _size(vector, shares, limit) >= limit.fewest - 1 + ROUNDING:
            vector = _smallest_through(atom, basis, shares, limit)
        if _size(vector, shares, limit) < limit.fewest - 1 + ROUNDING:
            covered |= np.abs(vector) > 1e-5
            yield np.bincount(atoms, vector * (np.abs(vector) > 1e-5), rows.shape[1])


def safe_rows(rows: sparse.csr_array, secrets: sparse.csr_array) -> np.ndarray:
    """Takes the rows in their order, passing over each one that would bring a secret vector into their span."""
    n_rows, vectors = rows.shape[0], sparse.vstack([rows, secrets], format="csr")
    products = sparse.csr_array(rows @ vectors.T)
    # Rows of a Cholesky factor: each vector's coordinates along an orthonormal basis of the rows taken so far.
    coordinates, rank = np.zeros((n_rows, vectors.shape[0])), 0
    distances, taken = secrets.multiply(secrets).sum(1), np.ones(n_rows, bool)
    for number in range(n_rows):
        beyond = products[[number]].toarray()[0] - coordinates[:rank, number] @ coordinates[:rank]
        if beyond[number] < 1e-6:
            continue
        along = beyond / np.sqrt(beyond[number])
        taken[number] = (distances - along[n_rows:] ** 2 > 1e-6).all()
        if taken[number]:
            coordinates[rank], rank, distances = along, rank + 1, distances - along[n_rows:] ** 2
    return taken


def _suspects(rows: sparse.csr_array, limit: Limit) -> tuple[np.ndarray, np.ndarray]:
    """The atoms that a leak might hold, and an orthonormal basis (n, r) of the span's vectors that hold no others.

    Let each unit spread its worth over its atoms. A leak's squared length is then below `fewest`, so each of its atoms
    has a leverage of 1 / (fewest - 1) or more. Ruling out the others narrows the span, and so lowers the leverages.
    """
    by_atom, every = sparse.csr_array(rows.T), sparse.eye_array(rows.shape[1], format="csr")
    sizes = limit.count(every)
    atoms, cleared = np.flatnonzero((sizes > 0) & (sizes < limit.fewest)), np.flatnonzero(sizes >= limit.fewest)
    mixes = np.eye(rows.shape[0])  # (n_rows, r): the combinations of rows that are still in question
    while len(atoms) and mixes.size:
        lengths, axes = _lengths(by_atom[cleared], np.ones(len(cleared)), mixes)
        mixes = mixes @ axes[:, lengths == 0]
        lengths, axes = _lengths(by_atom[atoms], limit.worth @ limit.shares(atoms), mixes)
        mixes = mixes @ axes[:, lengths > 0]
        whitened = mixes / lengths[lengths > 0]
        parts = np.array_split(atoms, len(atoms) // 2000 + 1)
        leverage = np.concatenate([((by_atom[part] @ whitened) ** 2).sum(1) for part in parts])
        is_suspect = (limit.fewest - 1) * leverage > 1 - ROUNDING
        if is_suspect.all():
            return atoms, by_atom[atoms] @ whitened
        atoms, cleared = atoms[is_suspect], atoms[~is_suspect]
    return atoms[:0], np.zeros((0, 0))


def _lengths(by_atom: sparse.csr_array, weights: np.ndarray, mixes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes of the mixes of rows over some atoms, and their lengths; rounding becomes 0."""
    squares, axes = np.linalg.eigh(mixes.T @ (by_atom.T @ (by_atom * weights[:, None]) @ mixes))
    return np.sqrt(np.where(squares > 1e-9 + 1e-12 * squares.max(initial=0), squares, 0)), axes


def _size(vector: np.ndarray, shares: sparse.csr_array, limit: Limit) -> float:
    """The sum over units of their largest entry. For a vector of 0, 1 and -1 that counts the units."""
    return float(limit.worth @ ((shares > 0) * np.abs(vector)).max(1).toarray())


def _smallest_through(atom: int, basis: np.ndarray, shares: sparse.csr_array, limit: Limit) -> np.ndarray:
    """The vector in the span with a 1 at this atom and the least `_size`, by a linear programme."""
    from scipy.optimize import linprog

    unit, entry = shares.nonzero()
    units, unit = np.unique(unit, return_inverse=True)
    bounds = sparse.csr_array((np.ones(len(unit)), (np.arange(len(unit)), unit)))
    entries = sparse.csr_array(basis[entry].round(12))
    found = linprog(
        np.append(np.zeros(basis.shape[1]), limit.worth[units]),
        A_ub=sparse.block_array([[entries, -bounds], [-entries, -bounds]]),
        b_ub=np.zeros(2 * len(unit)),
        A_eq=np.append(basis[atom], np.zeros(len(units)))[None],
        b_eq=[1],
        bounds=(None, None),
    )
    return basis @ found.x[: basis.shape[1]]
