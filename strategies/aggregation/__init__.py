"""Each way to add up the regions' answers, with its client half and its server half."""
