"""Likelihood-ratio tests, on request: a refit for each item, and one more for each of its pairs."""

import numpy as np

from eirm_core.dif.modelled import Batch


def likelihood_ratios(batch: Batch, anchors: np.ndarray) -> np.ndarray:
    """(n_focal, n_items, 2) chi-squares with their degrees of freedom, of a pair's shift and tilt together.

    With weights or clusters each is divided by its mean design effect (Rao and Scott).
    """
    split, found, own = batch.split, batch.contrasts(anchors), anchors[batch.focal]
    tested = ~np.isnan(found.effect)
    result = np.full((*tested.shape, 2), np.nan)
    for item in np.flatnonzero(tested.any(0)):
        released = own & ~(tested & (np.arange(own.shape[1]) == item))
        x, wider, converged = split.maximise(split.free_under(released), batch.point.x)
        for group in np.flatnonzero(tested[:, item] & converged):
            tied = released.copy()
            tied[group, item] = True
            _, narrower, settled = split.maximise(split.free_under(tied), x)
            df = (split.departure[group, item] >= 0).sum()
            block = (group, item, slice(df), slice(df))
            design_effect = np.trace(np.linalg.solve(found.bread[block], found.covariance[block])) / df
            result[group, item] = max(2 * (wider - narrower), 0) / design_effect if settled else np.nan, df
    return result
