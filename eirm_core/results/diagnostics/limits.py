"""Where an item starts to misfit, by default."""

MEAN_SQUARE_RANGE = (0.8, 1.2)
RMSD_CUT = 0.12
