-- Replaces the ranking, unless the stored one has a later as_of.
-- ARGV: as_of in ms, TTL in ms, then (member, score) for each entry.
local scores_key, metadata_key = KEYS[1], KEYS[2]
local as_of, ttl_ms = ARGV[1], ARGV[2]

if tonumber(redis.call('HGET', metadata_key, 'as_of') or 0) > tonumber(as_of) then
  return
end
redis.call('UNLINK', scores_key)
for i = 3, #ARGV, 2 do
  redis.call('ZADD', scores_key, ARGV[i + 1], ARGV[i])
end
redis.call('HSET', metadata_key, 'as_of', as_of, 'size', redis.call('ZCARD', scores_key))
redis.call('PEXPIRE', scores_key, ttl_ms)
redis.call('PEXPIRE', metadata_key, ttl_ms)
