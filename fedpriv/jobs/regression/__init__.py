"""Linear, logistic and Poisson regression, with intervals that allow for sample and noise."""
