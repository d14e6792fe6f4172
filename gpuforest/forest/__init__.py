"""Growing forests, and reading from them where queries land and who their neighbours are."""
