"""Mixed-model formulas: parsing them, and turning their terms into columns."""
