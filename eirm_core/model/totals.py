"""The responses of a model as totals for each of the user's items."""

import hashlib

import numpy as np

from eirm_core.model.model import Model
from eirm_core.model.parameters.estimability import category_counts
from eirm_core.model.request.classes_and_bundles import members_of, pattern_bits


def counts_by_item(model: Model) -> dict[str, np.ndarray]:
    """The user's items, also where the model joins them in bundles."""
    counts = category_counts(model.design, model.first_pass.counts).round().astype(int)
    found: dict[str, np.ndarray] = {}
    for members, row in zip(members_of(model.design.reader.items), counts, strict=True):
        ones = row[: 1 << len(members)] @ pattern_bits(len(members))
        found |= {
            name: row if len(members) == 1 else np.array([row.sum() - n, n])
            for name, n in zip(members, ones, strict=True)
        }
    return found


def data_digest(model: Model) -> str:
    """Equal for fits to the same responses with the same weights, whatever the model, the layout or the order."""
    by_item = sorted((item, np.trim_zeros(row, "b").tolist()) for item, row in counts_by_item(model).items())
    spec = model.design.spec
    return hashlib.sha256(repr((by_item, model.n_persons, spec.weight, spec.school_weight)).encode()).hexdigest()
