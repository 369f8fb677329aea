# Are the Adelie penguins of one island like those of another, but for a few birds?
task: similarity_test
data:
  path: data/penguins.csv
  where: {species: Adelie, island: Dream}
  features: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
reference:                                 # it takes the same features
  path: data/penguins.csv
  where: {species: Adelie, island: Torgersen}
ambiguity: {type: trimming, level: 0.05}   # the claim to test: they agree but for 5% of each
