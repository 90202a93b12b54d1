-- Sets the stock to the database's remaining stock minus the pending reservations.
-- Reservations that were neither confirmed nor released within the TTL are dropped.
local stock_key, pending_key = KEYS[1], KEYS[2]
local database_stock, ttl_ms = tonumber(ARGV[1]), ARGV[2]
local stock = database_stock

local time = redis.call('TIME')
redis.call('ZREMRANGEBYSCORE', pending_key, '-inf', time[1] * 1000 + math.floor(time[2] / 1000) - ttl_ms)
for _, reservation in ipairs(redis.call('ZRANGE', pending_key, 0, -1)) do
  stock = stock - tonumber(string.match(reservation, '^%d+'))
end
-- A committed but unconfirmed reservation has now been subtracted twice, which would reject
-- buyers while units remain. Therefore only database_stock itself may lower the current stock.
local current_stock = tonumber(redis.call('GET', stock_key)) or stock
stock = math.max(stock, math.min(current_stock, database_stock))
-- A negative value is stored as is, so that releasing the reservations does not add excess units.
redis.call('SET', stock_key, stock, 'PX', ttl_ms)
return math.max(stock, 0)
