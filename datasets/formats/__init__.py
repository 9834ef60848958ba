"""A reader for each format. Each turns a file, as people save it, into a `Table`."""
