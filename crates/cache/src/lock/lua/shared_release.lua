-- Removes the owner from the holders and from the wait queue. Returns 1 if it was a holder.
local was_holder = redis.call('ZREM', holders, owner_id)
dequeue(queue, expiries, owner_id)
if redis.call('EXISTS', holders) == 0 then
  redis.call('DEL', owner_group)
end
notify_first_waiter(queue, expiries, ARGV[2])
return was_holder
