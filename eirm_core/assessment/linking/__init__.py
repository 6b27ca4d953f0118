"""Putting a calibration on an earlier scale."""
