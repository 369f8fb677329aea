# Claims per year insured. A coefficient is the logarithm of a rate ratio.
task: fit
data:
  path: data/claims.csv
  target: claims
  exposure: years # the expected count is proportional to it
  exclude: [cost]
loss: poisson
cost: {order: inf} # the loss grows exponentially, so every finite order has an infinite worst case
ambiguity: {type: wasserstein, radius: 0.05} # each row may be off by 0.05 s.d.
