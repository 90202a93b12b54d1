-- Restarts the lease of each lock. Returns 0 if the owner no longer holds one of them.
-- KEYS: (lock, queue, expiries) for each lock.
local owner_id, lease_ms = ARGV[1], ARGV[2]

for i = 1, #KEYS, 3 do
  if redis.call('GET', KEYS[i]) ~= owner_id then
    return 0
  end
  redis.call('PEXPIRE', KEYS[i], lease_ms)
end
return 1
