# Apply a stored fit to new rows. With `--out`, predictions.csv has a line for each.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: predict
  model: models/penguins.json # the result.json that a run of fit_logistic.yaml saved with --out
data:
  path: data/penguins.csv # columns are matched by name; others are ignored
  where: {year: 2009}
  missing: drop
