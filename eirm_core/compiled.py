"""How the inner loops are compiled."""

from numba import njit

# Reassociation lets the compiler vectorise sums; NaN and infinity keep their meaning.
kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")
