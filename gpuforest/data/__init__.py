"""From what users hold to what trees grow on: numbers, rank codes, targets and weights."""
