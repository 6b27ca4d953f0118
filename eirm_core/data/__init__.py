"""From files and frames to scored, partitioned responses."""
