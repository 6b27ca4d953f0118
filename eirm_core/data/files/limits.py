"""Sizes far above real use. Input beyond them is a mistake, and is refused before memory is spent on it."""

MAX_ITEMS = 30_000
MAX_COLUMNS = 50_000
MAX_SCORE = 63
MAX_CODES = 127  # of one item; a response is kept in one signed byte
MAX_RANGE = 1_000  # codes that a range such as 70-79 stands for
MAX_LINE_BYTES = 4_000_000
MAX_SIDE_ROWS = 5_000_000

FEWEST_DESCRIBED = 5  # persons; the result of fewer, such as a school or a booklet, is as good as their own
