"""What is kept on disk: runs, their logs, and ledgers. docs/formats.md describes the files."""
