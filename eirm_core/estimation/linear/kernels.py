"""The loops of the weighted linear mixed model that lmm, quasi-likelihood and the Gibbs sampler all solve.

A person's effects are factor @ u, with u standard normal. Given the weights b of the sparse design, u is normal with
the precision R R' and the mean R'^-1 (t - B b). `Layout` is what `Equations` hands over, and a `table` is a
`Bordered` matrix over b.
"""

import math

import numpy as np

from eirm_core.compiled import kernel

Layout = tuple[np.ndarray, ...]
CUT = 0.64  # where Devroye's two series for the Polya-Gamma density meet


@kernel
def absorb(
    layout: Layout,
    factors: np.ndarray,
    weight: np.ndarray,
    response: np.ndarray,
    roots: np.ndarray,
    links: np.ndarray,
    pulls: np.ndarray,
    table: np.ndarray,
    right: np.ndarray,
) -> tuple[float, float]:
    """Writes each person's R, B and t, and adds the equations that remain for b. Returns log|R R'| and the squares."""
    first_row, stratum, first_entry, column, link_column, place, first_link, link_of_entry, value, loadings = layout
    n_dimensions, log_determinant, squares = loadings.shape[1], 0.0, 0.0
    z = np.empty(n_dimensions)
    links[:], pulls[:], roots[:] = 0.0, 0.0, 0.0
    for person in range(len(stratum)):
        for row in range(first_row[person], first_row[person + 1]):
            w = weight[row]
            squares += w * response[row] ** 2
            for d in range(n_dimensions):
                z[d] = 0.0
                for e in range(n_dimensions):
                    z[d] += loadings[row, e] * factors[stratum[person], e, d]
                pulls[person, d] += w * z[d] * response[row]
                for e in range(d + 1):
                    roots[person, d, e] += w * z[d] * z[e]
            for entry in range(first_entry[row], first_entry[row + 1]):
                weighted = w * value[entry]
                right[column[entry]] += weighted * response[row]
                for d in range(n_dimensions):
                    links[link_of_entry[entry], d] += weighted * z[d]
                for other in range(entry, first_entry[row + 1]):
                    table[column[entry], place[link_of_entry[other]]] += weighted * value[other]
        for d in range(n_dimensions):
            roots[person, d, d] += 1.0
            for e in range(d + 1):
                for k in range(e):
                    roots[person, d, e] -= roots[person, d, k] * roots[person, e, k]
                pivot = roots[person, d, e]
                roots[person, d, e] = math.sqrt(pivot) if d == e else pivot / roots[person, e, e]
            log_determinant += 2 * math.log(roots[person, d, d])
            for k in range(d):
                pulls[person, d] -= roots[person, d, k] * pulls[person, k]
            pulls[person, d] /= roots[person, d, d]
            squares -= pulls[person, d] ** 2
            for link in range(first_link[person], first_link[person + 1]):
                for k in range(d):
                    links[link, d] -= roots[person, d, k] * links[link, k]
                links[link, d] /= roots[person, d, d]
            for link in range(first_link[person], first_link[person + 1]):
                own, at = links[link, d], link_column[link]
                right[at] -= own * pulls[person, d]
                for other in range(link, first_link[person + 1]):
                    table[at, place[other]] -= own * links[other, d]
    return log_determinant, squares


@kernel
def restore(
    layout: Layout,
    factors: np.ndarray,
    roots: np.ndarray,
    links: np.ndarray,
    pulls: np.ndarray,
    b: np.ndarray,
    effects: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Writes the persons' effects given b, and the logits. Standard normal noise added to `pulls` makes them a draw."""
    first_row, stratum, first_entry, column, link_column, _, first_link, _, value, loadings = layout
    n_dimensions = loadings.shape[1]
    u = np.empty(n_dimensions)
    for person in range(len(stratum)):
        for d in range(n_dimensions - 1, -1, -1):
            total = pulls[person, d]
            for link in range(first_link[person], first_link[person + 1]):
                total -= links[link, d] * b[link_column[link]]
            for k in range(d + 1, n_dimensions):
                total -= roots[person, k, d] * u[k]
            u[d] = total / roots[person, d, d]
        for d in range(n_dimensions):
            effects[person, d] = 0.0
            for e in range(n_dimensions):
                effects[person, d] += factors[stratum[person], d, e] * u[e]
        for row in range(first_row[person], first_row[person + 1]):
            total = 0.0
            for entry in range(first_entry[row], first_entry[row + 1]):
                total += value[entry] * b[column[entry]]
            for d in range(n_dimensions):
                total += loadings[row, d] * effects[person, d]
            logits[row] = total


@kernel
def moments(
    layout: Layout,
    factors: np.ndarray,
    roots: np.ndarray,
    links: np.ndarray,
    table: np.ndarray,
    variances: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Writes each logit's variance, and its covariance with u. The table, S, is the covariance of b; empty means 0."""
    first_row, stratum, first_entry, column, link_column, place, first_link, link_of_entry, value, loadings = layout
    n_dimensions = loadings.shape[1]
    through, inner, z = np.zeros(links.shape), np.empty((n_dimensions, n_dimensions)), np.empty(n_dimensions)
    for person in range(len(stratum)):
        for d in range(n_dimensions):  # through = S B', inner = I + B S B'
            inner[d] = 0.0
            inner[d, d] = 1.0
            for link in range(first_link[person], first_link[person + 1] if len(table) else first_link[person]):
                at, own = link_column[link], links[link, d]
                total = -table[at, place[link]] * own
                for other in range(link, first_link[person + 1]):
                    total += table[at, place[other]] * links[other, d]
                    through[other, d] += table[at, place[other]] * own
                through[link, d] += total
                for e in range(n_dimensions):
                    inner[d, e] += through[link, d] * links[link, e]
        for row in range(first_row[person], first_row[person + 1]):
            for d in range(n_dimensions):  # z = R^-1 factor' loadings
                z[d] = 0.0
                for e in range(n_dimensions):
                    z[d] += loadings[row, e] * factors[stratum[person], e, d]
                for k in range(d):
                    z[d] -= roots[person, d, k] * z[k]
                z[d] /= roots[person, d, d]
            variance = 0.0
            for entry in range(first_entry[row], first_entry[row + 1] if len(table) else first_entry[row]):
                for other in range(entry, first_entry[row + 1]):
                    product = value[entry] * value[other] * table[column[entry], place[link_of_entry[other]]]
                    variance += product if other == entry else 2 * product
            for d in range(n_dimensions - 1, -1, -1):
                shared, total = 0.0, 0.0
                for entry in range(first_entry[row], first_entry[row + 1]):
                    shared += value[entry] * through[link_of_entry[entry], d]
                for e in range(n_dimensions):
                    total += inner[d, e] * z[e]
                variance += z[d] * (total - 2 * shared)
                for k in range(d + 1, n_dimensions):
                    total -= roots[person, k, d] * covariances[row, k]
                covariances[row, d] = (total - shared) / roots[person, d, d]
            variances[row] = variance


@kernel
def probit_latents(rng: np.random.Generator, logits: np.ndarray, score: np.ndarray, latents: np.ndarray) -> None:
    """Unit normals around the logits, positive where the score is 1. Tails are drawn as in Robert (1995)."""
    for row in range(len(logits)):
        sign = 2.0 * score[row] - 1
        bound = -sign * logits[row]
        if bound < 0.4:
            z = rng.standard_normal()
            while (abs(z) if bound > 0 else z) < bound:
                z = rng.standard_normal()
            z = abs(z) if bound > 0 else z
        else:
            rate = (bound + math.sqrt(bound * bound + 4)) / 2
            z = bound + rng.standard_exponential() / rate
            while 2 * rng.standard_exponential() < (z - rate) ** 2:
                z = bound + rng.standard_exponential() / rate
        latents[row] = logits[row] + sign * z


@kernel
def polya_gamma(rng: np.random.Generator, logits: np.ndarray, draws: np.ndarray) -> None:
    """PG(1, logit), by the exact sampler of Polson, Scott and Windle (2013)."""
    for row in range(len(logits)):
        z = abs(logits[row]) / 2
        rate, tail = math.pi**2 / 8 + z * z / 2, 0.0
        if z < 30:  # beyond it the exponential tail has no mass in floating point
            tail, grown = math.pi / (2 * rate) * math.exp(-rate * CUT), math.exp(z)
            scale = math.sqrt(2 * CUT)
            tail /= tail + math.erfc((1 - CUT * z) / scale) / grown + math.erfc((1 + CUT * z) / scale) * grown
        while True:
            if rng.random() < tail:
                x = CUT + rng.standard_exponential() / rate
            elif z * CUT < 1:
                while True:
                    e = rng.standard_exponential()
                    x = CUT / (1 + CUT * e) ** 2
                    if e * e * CUT < 2 * rng.standard_exponential() and z * z * x < 2 * rng.standard_exponential():
                        break
            else:
                x = CUT
                while x >= CUT:
                    y = rng.standard_normal() ** 2 / (2 * z)
                    x = 1 / (z * (1 + y + math.sqrt(y * (2 + y))))
                    x = x if rng.random() * (1 + x * z) < 1 else 1 / (z * z * x)
            if _is_below_density(x, rng.random()):
                draws[row] = x / 4
                break


@kernel
def _is_below_density(x: float, height: float) -> bool:
    """The density over its first term is an alternating series, whose partial sums soon settle the question."""
    if height < 0.99:  # the second term is at most 0.006
        return True
    decay, total, n = math.pi**2 * x / 2 if x > CUT else 2 / x, 1.0, 0
    while True:
        n += 1
        total += (-1) ** n * (2 * n + 1) * math.exp(-n * (n + 1) * decay)
        if (height <= total) == (n % 2 == 1):
            return n % 2 == 1
