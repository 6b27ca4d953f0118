"""What users do with a fit: score, test, compare, predict and simulate."""
