-- KEYS[1] the job; ARGV[1] the state to set, ARGV[2] for how many ms, ARGV[3] the state it must have.
if (redis.call('get', KEYS[1]) or '') ~= ARGV[3] then
  return 0
end
redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])
return 1
