# A fit to the result of a query. It needs the extra `sql`.
task: fit
data:
  type: sql
  # An empty database in memory, so that this file runs as it is. For your own, write
  # sqlite:///shop.db, or replace this key with `url_env: NAME` to keep a password out of the spec.
  url: "sqlite://"
  query: >
    with recursive days(day) as (select 1 union all select day + 1 from days where day < 60)
    select day, day % 7 >= 5 as weekend, 20 + day / 4 + 9 * (day % 7 >= 5) + day * day % 5 as sales
    from days
  target: sales
loss: squared
ambiguity: wasserstein
