"""Where the tests find real data."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERBAL = ROOT / "tests" / "data" / "verbal_aggression"
TOENAIL = ROOT / "tests" / "data" / "toenail"
OUTSIDE = ROOT.parent / "shared"


def outside(*parts):
    """A file whose terms keep it out of the repository; skips the test where the folder is absent."""
    if not OUTSIDE.exists():
        pytest.skip("needs data that may not be redistributed, in a folder 'shared' beside the checkout")
    return OUTSIDE.joinpath(*parts)
