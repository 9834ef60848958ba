"""The pages and files that come with synthetic rows."""
