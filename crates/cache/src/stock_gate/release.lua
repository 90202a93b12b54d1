-- Returns a pending reservation's units to the stock, and subtracts them from the buyer's count.
local stock_key, pending_key, buyer_key = KEYS[1], KEYS[2], KEYS[3]
local reservation, quantity = ARGV[1], ARGV[2]

if redis.call('ZREM', pending_key, reservation) == 0 then
  return
end
-- INCRBY and DECRBY would recreate an expired key without a TTL.
if redis.call('EXISTS', stock_key) == 1 then
  redis.call('INCRBY', stock_key, quantity)
end
if redis.call('EXISTS', buyer_key) == 1 then
  redis.call('DECRBY', buyer_key, quantity)
end
