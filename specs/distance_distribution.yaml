# How far are the bills of Gentoo penguins from a given normal distribution?
task: distance
data:
  path: data/penguins.csv
  where: {species: Gentoo}
  features: [bill_length_mm, bill_depth_mm]
  missing: drop
reference:                                 # in several dimensions, the answer has a standard error
  distribution: normal
  mean: [47.5, 15]
  covariance: [[9.5, 1.9], [1.9, 1]]
ambiguity: {type: trimming, level: 0.02}
