-- Adds a holder if the lock is free or held by the same group. Returns the group's token, or nil.
local lease_ms, will_wait, group_id, is_reentrant, channel = ARGV[2], ARGV[3] == '1', ARGV[4], ARGV[5] == '1', ARGV[6]

local is_free = redis.call('EXISTS', holders) == 0
local is_same_group = not is_free and redis.call('HGET', owner_group, 'party') == group_id
local first_waiter = get_first_waiter(queue, expiries)
local has_priority = not first_waiter or first_waiter == owner_id
  or (is_same_group and is_reentrant)
  or redis.call('ZSCORE', holders, owner_id) -- a retry after a lost reply

if not ((is_free or is_same_group) and has_priority) then
  if will_wait then
    enqueue(queue, expiries, owner_id)
  end
  return nil
end

if is_free then
  redis.call('HSET', owner_group, 'party', group_id, 'token', generate_token(token_counter, 0))
end
start_lease(lease_ms)
dequeue(queue, expiries, owner_id)
-- The next waiter may belong to the same group.
notify_first_waiter(queue, expiries, channel)
return tonumber(redis.call('HGET', owner_group, 'token'))
