# Are Gentoo penguins' measurements jointly normal? If not quite, which birds stand out?
task: validate_model
data:
  path: data/penguins.csv
  where: {species: Gentoo}
  features: [bill_length_mm, bill_depth_mm, flipper_length_mm]
  missing: drop
reference: {distribution: normal}   # the mean and covariance are estimated with the trimming
