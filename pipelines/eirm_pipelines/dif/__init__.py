"""DIF monitoring: its settings, its step in a cycle, its record in MLflow and its alerts."""
