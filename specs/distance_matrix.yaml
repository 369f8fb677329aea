# The cheapest way to supply five shops from four depots, which hold a quarter more than is needed.
task: distance
cost: {type: matrix, path: data/routes.csv}  # a row a depot, a column a shop; inf where no road goes
data: {path: data/depots.csv, id: depot, weights: stock}  # optional: without it, weights are equal
ambiguity: {type: trimming, level: 0.2}      # a fifth of the stock may stay where it is
