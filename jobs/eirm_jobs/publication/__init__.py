"""The steps from a calibration to a bank and published tables."""
