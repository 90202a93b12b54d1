-- Tries to acquire the rebuild lock, and re-reads the record in the same atomic step.
-- KEYS: record, lock. ARGV: owner id, lease in ms. Returns {1 if the owner holds the lock, record}.
redis.call('SET', KEYS[2], ARGV[1], 'NX', 'PX', ARGV[2])
local is_acquired = redis.call('GET', KEYS[2]) == ARGV[1]
local record = redis.pcall('GET', KEYS[1])
return { is_acquired and 1 or 0, type(record) == 'string' and record }
