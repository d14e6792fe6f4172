"""What is fitted to a query's neighbours: ridge regressions, their errors, and quantiles."""
