"""From what users hold to what trees grow on: numbers, bins, targets and weights."""
