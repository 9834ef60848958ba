"""A study: data that is declared once, one budget, and every answer that it has paid for."""
