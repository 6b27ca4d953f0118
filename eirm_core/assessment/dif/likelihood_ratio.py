"""Likelihood-ratio tests, on request: a refit for each item, and one more for each of its pairs."""

import numpy as np

from eirm_core.assessment.dif.contrasts import Contrast, own_blocks
from eirm_core.assessment.dif.modelled import FocalGroups


def likelihood_ratios(batch: FocalGroups, anchors: np.ndarray, contrasts: list[Contrast]) -> np.ndarray:
    """(n_focal, n_items, 2) chi-squares with their degrees of freedom, of a pair's shift and tilt together.

    With weights or clusters each is divided by its mean design effect (Rao and Scott).
    """
    split, own = batch.split, anchors[batch.focal]
    df = np.array([(~np.isnan(contrast.departure)).sum(1) for contrast in contrasts])
    ratios = np.array([np.linalg.pinv(own_blocks(c.bread)) @ own_blocks(c.covariance) for c in contrasts])
    design_effect = np.trace(ratios, axis1=2, axis2=3) / np.maximum(df, 1)
    result = np.full((*df.shape, 2), np.nan)
    for item in np.flatnonzero(df.any(0)):
        released = own & ~((df > 0) & (np.arange(own.shape[1]) == item))
        x, wider = split.fit_anchored(released, batch.unlinked.x)
        for group in np.flatnonzero(df[:, item]):
            tied = released.copy()
            tied[group, item] = True
            _, narrower = split.fit_anchored(tied, x)
            if wider.converged and narrower.converged:
                gain = max(2 * (wider.point.value - narrower.point.value), 0)
                result[group, item] = gain / design_effect[group, item], df[group, item]
    return result
