-- Returns the next fencing token: greater than the previous token and than `floor`, and at least
-- the server's time in microseconds. The clock keeps tokens increasing if the counter is lost or
-- rolled back; the counter keeps them increasing if the clock steps back.
local function generate_token(counter, floor)
  local token = math.max(tonumber(redis.call('GET', counter) or 0) + 1, floor + 1, get_time_us())
  redis.call('SET', counter, token, 'EX', '86400')
  return token
end
