-- The FIFO wait queue of one lock.
--   queue     a sorted set of owner ids, scored by arrival time
--   expiries  a hash of each entry's expiry time, which the waiter refreshes by polling

-- A waiter polls at least 4 times per second, so an older entry belongs to a crashed process.
local WAITER_TTL_MS = 1500

local function get_time_us()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function dequeue(queue, expiries, waiter)
  redis.call('ZREM', queue, waiter)
  redis.call('HDEL', expiries, waiter)
end

-- Returns the first unexpired waiter, or nil. Removes the expired entries before it.
local function get_first_waiter(queue, expiries)
  while redis.call('EXISTS', queue) == 1 do
    local waiter = redis.call('ZRANGE', queue, 0, 0)[1]
    if tonumber(redis.call('HGET', expiries, waiter) or 0) > get_time_us() then
      return waiter
    end
    dequeue(queue, expiries, waiter)
  end
end

-- Appends the waiter, or refreshes its entry and keeps its position.
local function enqueue(queue, expiries, waiter)
  local now_us = get_time_us()
  redis.call('ZADD', queue, 'NX', now_us, waiter)
  redis.call('HSET', expiries, waiter, now_us + WAITER_TTL_MS * 1000)
  redis.call('PEXPIRE', queue, WAITER_TTL_MS)
  redis.call('PEXPIRE', expiries, WAITER_TTL_MS)
end

-- Uses pcall: if an ACL denies the channel, the script must still succeed, and the waiter polls.
local function notify_first_waiter(queue, expiries, channel)
  local waiter = get_first_waiter(queue, expiries)
  if waiter then
    redis.pcall('PUBLISH', channel, waiter)
  end
end
