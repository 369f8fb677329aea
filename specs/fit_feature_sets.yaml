# Which measurements tell a Chinstrap, and which birds defy them? The fewest errors on each set of
# columns, with a charge for each column used.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: fit
  feature_sets:
    - [bill_length_mm]
    - [bill_length_mm, body_mass_g]
    - [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
data: {path: data/penguins.csv, target: species, positive: Chinstrap, missing: drop}
loss: zero_one
ambiguity: {type: trimming, level: penalised}
