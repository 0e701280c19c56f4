"""What a user reads: terminal tables, JSON, an HTML page, and files for other tools."""
