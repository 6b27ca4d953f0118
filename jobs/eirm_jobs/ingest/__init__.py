"""From response files to a stored dataset."""

from eirm_jobs.ingest.versions import ingest

__all__ = ["ingest"]
