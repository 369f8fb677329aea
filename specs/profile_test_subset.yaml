# Does the island matter for a penguin's mass, given its species and flipper length?
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: profile_test
  coefficients: {island: 0} # every level of a text column. Slopes that are left out are free
data:
  path: data/penguins.csv
  target: body_mass_g
  features: [species, island, flipper_length_mm]
  missing: drop
loss: squared
