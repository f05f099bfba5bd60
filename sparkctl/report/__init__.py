"""What a finished run leaves behind: a record in the project, a page, and metrics."""
