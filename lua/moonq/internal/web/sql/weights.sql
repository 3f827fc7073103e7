-- Up to $1 of the weights that are not 1.
select tenant as limit_key, weight, count(*) over () as total
from moonq._weights
order by tenant
limit $1
