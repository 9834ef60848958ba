"""The check of the regions' data: which region's file is off, and in which column."""
