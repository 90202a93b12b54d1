-- Deducts one unit and enqueues its order. Returns the stock before the deduction.
local stock, stream = KEYS[1], KEYS[2]
local initial_stock, order = ARGV[1], ARGV[2]

local remaining = tonumber(redis.call('GET', stock) or initial_stock)
if remaining > 0 then
  redis.call('SET', stock, remaining - 1)
  redis.call('XADD', stream, '*', 'order', order)
end
return remaining
