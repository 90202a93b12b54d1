-- A lock that the members of one owner group hold concurrently, each with its own lease.
--   holders      a sorted set of owner ids, scored by lease expiry
--   owner_group  a hash with the holding group's id (field 'party') and its fencing token
local holders, owner_group, queue, expiries, token_counter = unpack(KEYS)
local owner_id = ARGV[1]

local now_ms = math.floor(get_time_us() / 1000)
redis.call('ZREMRANGEBYSCORE', holders, '-inf', now_ms)

-- The keys expire with the longest lease, so that a short lease cannot truncate a longer one.
local function start_lease(lease_ms)
  redis.call('ZADD', holders, now_ms + lease_ms, owner_id)
  local latest_expiry_ms = redis.call('ZRANGE', holders, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', holders, latest_expiry_ms)
  redis.call('PEXPIREAT', owner_group, latest_expiry_ms)
end
