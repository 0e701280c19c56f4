"""Reports as JSON and as files for other tools."""
