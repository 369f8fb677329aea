# How far are the penguins measured in 2009 from those of 2007, once the oddest 5% are set aside?
task: distance
data:
  path: data/penguins.csv
  where: {year: 2009}
  features: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
  missing: drop
reference:                                 # it takes the same features
  path: data/penguins.csv
  where: {year: 2007}
  missing: drop
cost: {norm: 2, order: 2, scale: standard} # without a scale, grams would swamp millimetres
ambiguity: {type: trimming, level: 0.05}   # remove this line for the plain Wasserstein distance
