-- Atomically checks the stock and the per-user limit, and deducts the units.
--
-- As separate commands (check-then-act), with one unit left:
--   A  GET stock = 1
--   B  GET stock = 1
--   A  DECR, B  DECR: both are admitted
local stock_key, pending_key, buyer_key = KEYS[1], KEYS[2], KEYS[3]
local reservation, quantity, per_user_limit, ttl_ms = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]

-- Idempotency: this is a retry after a lost reply.
if redis.call('ZSCORE', pending_key, reservation) then
  return 'admitted'
end

local stock = tonumber(redis.call('GET', stock_key))
if not stock then
  return 'unknown'
end
if stock < quantity then
  return 'sold_out'
end
if tonumber(redis.call('GET', buyer_key) or 0) + quantity > per_user_limit then
  return 'limit_reached'
end

local time = redis.call('TIME')
redis.call('ZADD', pending_key, time[1] * 1000 + math.floor(time[2] / 1000), reservation)
redis.call('PEXPIRE', pending_key, ttl_ms)
redis.call('DECRBY', stock_key, quantity)
redis.call('SET', buyer_key, 0, 'NX', 'PX', ttl_ms)
redis.call('INCRBY', buyer_key, quantity)
return 'admitted'
