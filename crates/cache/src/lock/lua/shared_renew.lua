-- Restarts one holder's lease. Returns 0 if the lease has expired.
if not redis.call('ZSCORE', holders, owner_id) then
  return 0
end
start_lease(ARGV[2])
return 1
