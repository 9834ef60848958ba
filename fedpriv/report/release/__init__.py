"""A folder that may be published."""
