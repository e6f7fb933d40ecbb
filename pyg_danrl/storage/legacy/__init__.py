"""Opens the files of releases 0.1 (format 1) and 0.2 (format 2)."""
