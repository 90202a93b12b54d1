-- Stores a record unless the existing one has a higher version, then releases the rebuild lock.
-- KEYS: record, [lock]. ARGV: encoded record, TTL in ms, version (empty: always store), [owner id].
local prefix = redis.pcall('GETRANGE', KEYS[1], 0, 31)
local existing_version = type(prefix) == 'string' and tonumber(string.match(prefix, '^{"stamp":(%d+)') or '')
local version = tonumber(ARGV[3])
if not (existing_version and version and existing_version > version) then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
if KEYS[2] and redis.call('GET', KEYS[2]) == ARGV[4] then
  redis.call('DEL', KEYS[2])
end
