"""A study's synthetic rows: asking for them, and drawing them in the table's own terms."""
