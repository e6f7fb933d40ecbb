"""Opens the files of releases 0.1, 0.2 and 0.3, which wrote formats 1, 2 and 3."""
