"""What a new project starts with: its first files, and JSON Schemas for editors."""
