-- What a plain lock needs while nobody waits for it. lock.lua has the rest.
--
-- The lock is a hash with one field, owner → hold count. A Go holder adds the
-- field 'redlatch' with its stamp.

local STAMP = 'redlatch'

function rule.grant(lock, owner, _, _, lease, by)
  call('hset', lock, owner, '1', STAMP, by)
  call('pexpire', lock, lease)
end

-- If every lock of a run is held and has no queue, they all go in one command.
function shortcuts.release(first, last, at, own, shared)
  local size = math.min(own + shared, 2) -- the owner, and the channel if it has one
  if own + shared > 4 or (own ~= size and last > first) then
    return false
  end
  local count, keys, KEYS, ARGV = last - first + 1, {}, KEYS, ARGV
  for i = 1, count do
    keys[i] = KEYS[2 * (first + i) - 4]
  end
  if call('exists', unpack(keys)) > 0 then
    return false
  end
  if own == 0 then
    at = at - shared -- a lone operation's arguments all count as shared
  end
  for i = 1, count do
    keys[i] = KEYS[2 * (first + i) - 5]
    if try('hexists', keys[i], ARGV[at + 1 + size * (i - 1)]) ~= 1 then
      return false
    end
  end
  call('del', unpack(keys))
  for i = 1, count do
    lines[first + i - 1] = '+'
    if size == 2 and announce(ARGV[at + 2 * i], '0') > 0 then
      define_ops()
      rule.heard(KEYS[2 * (first + i) - 4])
    end
  end
  return true
end
