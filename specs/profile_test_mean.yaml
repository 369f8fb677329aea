# Do the Gentoo penguins have this mean? As a gate, the run fails if the data say no.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: profile_test
  mean: {bill_length_mm: 47.5, flipper_length_mm: 217, body_mass_g: 5000}
data:
  path: data/penguins.csv
  features: [bill_length_mm, flipper_length_mm, body_mass_g]
  where: {species: Gentoo}
  missing: drop
require: {p_value: {min: 0.05}}
