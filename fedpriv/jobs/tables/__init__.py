"""Tables of counts, shares, totals, means and quantiles, each figure with its interval."""
