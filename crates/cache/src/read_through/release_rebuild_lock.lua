-- Deletes the rebuild lock if the owner still holds it. KEYS: lock. ARGV: owner id.
if redis.call('GET', KEYS[1]) == ARGV[1] then
  redis.call('DEL', KEYS[1])
end
