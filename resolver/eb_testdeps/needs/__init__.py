"""What the tests need: declared requirements, imports, pytest's settings."""
