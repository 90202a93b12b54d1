-- Acquires locks in the order given. Stops at the first busy one, and keeps those before it.
-- Returns a fencing token if the owner holds all of them, or nil.
-- KEYS: the token counter, then (lock, queue, expiries) for each lock.
local owner_id, lease_ms, will_wait = ARGV[1], ARGV[2], ARGV[3] == '1'

local function try_acquire(lock, queue, expiries)
  local first_waiter = get_first_waiter(queue, expiries)
  if (not first_waiter or first_waiter == owner_id) and redis.call('SET', lock, owner_id, 'NX', 'PX', lease_ms) then
    if first_waiter then
      dequeue(queue, expiries, owner_id)
    end
    return true
  end
  -- Already held: an earlier attempt lost its reply, or stopped at a later lock.
  if redis.call('GET', lock) == owner_id then
    redis.call('PEXPIRE', lock, lease_ms)
    return true
  end
  if will_wait then
    enqueue(queue, expiries, owner_id)
  end
  return false
end

for i = 2, #KEYS, 3 do
  if not try_acquire(KEYS[i], KEYS[i + 1], KEYS[i + 2]) then
    return nil
  end
end
return generate_token(KEYS[1], 0)
