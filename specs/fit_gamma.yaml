# The cost of one claim, from each policy's total.
task: fit
data:
  path: data/claims.csv
  target: cost
  exposure: claims # the expected total is proportional to the number of claims
  exclude: [years]
  where: {claims: {min: 1}} # the gamma loss needs a positive target
loss: gamma
ambiguity: {type: chi_square, radius: 0.1} # the mix of policies may change
