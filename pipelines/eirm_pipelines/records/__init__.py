"""What MLflow keeps: runs, DIF scans and item banks."""
