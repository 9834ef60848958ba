"""What every report is made of: numbers, names, tables, figures and the page."""
