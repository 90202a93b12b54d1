-- Returns {as_of, the ARGV[1] highest entries}, or nil if either key has expired or was evicted.
local scores_key, metadata_key = KEYS[1], KEYS[2]

local as_of, size = unpack(redis.call('HMGET', metadata_key, 'as_of', 'size'))
if tonumber(size) ~= redis.call('ZCARD', scores_key) then
  return nil
end
local count = math.min(tonumber(ARGV[1]), tonumber(size))
return { as_of, redis.call('ZREVRANGEBYSCORE', scores_key, '+inf', '-inf', 'WITHSCORES', 'LIMIT', 0, count) }
