"""Write staff.csv: 8,000 invented employees in four regions. The manual's guides use it."""

import numpy as np
import pandas as pd

ROWS = 8_000
SHARE_OF_STAFF = {"East": 0.35, "North": 0.3, "South": 0.2, "West": 0.15}
STARTING_SALARY = {"junior": 30_000, "senior": 45_000, "head": 70_000}

rng = np.random.default_rng(0)
region = rng.choice(list(SHARE_OF_STAFF), ROWS, p=list(SHARE_OF_STAFF.values()))
gender = rng.choice(["female", "male"], ROWS)
age = rng.integers(20, 66, ROWS)
years = rng.integers(0, age - 19)
standing = years + rng.normal(0, 6, ROWS)
grade = np.select([standing > 25, standing > 10], ["head", "senior"], "junior")

salary = pd.Series(grade).map(STARTING_SALARY) * rng.lognormal(0.01 * years, 0.15)
salary *= np.where(gender == "female", 0.94, 1)

log_odds_of_quitting = 1.5 - 0.06 * age - 0.08 * years + 0.8 * (region == "West")
quits = rng.logistic(size=ROWS) < log_odds_of_quitting

columns = {"region": region, "gender": gender, "age": age, "years": years, "grade": grade}
staff = pd.DataFrame(columns | {"salary": salary.round(-2).astype(int)})
staff["quit"] = np.where(quits, "yes", "no")
staff.to_csv("staff.csv", index=False)
