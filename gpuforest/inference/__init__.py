"""What follows from doubly robust scores, weights and clusters, with no forest in sight."""
