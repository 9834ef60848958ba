"""aggregation=pinned: pairwise masks from long-lived keys, in one exchange a round."""
