# Three species at once, with a column of coefficients for each.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task: fit
data:
  path: data/penguins.csv
  target: species
  features: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
  missing: drop
loss: multinomial
cost: {order: 1} # order 1 takes any norm, and order 2 takes norm 2
ambiguity: {type: wasserstein, radius: 0.01} # the species are separable, so a plain fit has no optimum
