-- Creates ARGV[1] small keys, 10% of them named "sale:N", and a hash of ARGV[1] fields at each of KEYS.
for n = 1, tonumber(ARGV[1]) do
  redis.call('SET', (n % 10 == 0 and 'sale:' or 'product:') .. n, n)
  for _, hash in ipairs(KEYS) do
    redis.call('HSET', hash, n, n)
  end
end
