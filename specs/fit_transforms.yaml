# A curve for each measurement, fitted to a table that has text columns and missing cells.
# Data: 344 penguins (Gorman, Williams and Fraser, 2014; CC0).
task: fit
data:
  path: data/penguins.csv # or a directory, a glob, or a compressed file
  target: body_mass_g
  missing: impute # the training median, and an indicator; only rows with no target are dropped
transforms: # fitted in this order on the training rows, and stored with the model
  - rare_levels # pools rare levels, so that `predict` also takes a level it never saw
  - {type: log, columns: [body_mass_g]} # predictions come back in grams
  - {type: spline, columns: [bill_length_mm, bill_depth_mm, flipper_length_mm]}
loss: squared
ambiguity: wasserstein # the ball lies in the transformed space
