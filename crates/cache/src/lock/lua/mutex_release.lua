-- Compare-and-delete: deletes each lock that the owner holds, and dequeues it from the others.
-- Returns 1 if the owner held all of them.
-- KEYS: (lock, queue, expiries) for each lock.
--
-- With GET and DEL as separate commands:
--   A  GET returns A's owner id
--      the lease expires, and B acquires the lock
--   A  DEL releases B's lock
local owner_id, channel = ARGV[1], ARGV[2]

local held_all = 1
for i = 1, #KEYS, 3 do
  local lock, queue, expiries = KEYS[i], KEYS[i + 1], KEYS[i + 2]
  if redis.call('GET', lock) == owner_id then
    redis.call('DEL', lock)
  else
    dequeue(queue, expiries, owner_id)
    held_all = 0
  end
  notify_first_waiter(queue, expiries, channel)
end
return held_all
