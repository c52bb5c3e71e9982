-- The rule of the plain lock. holds.lua has its keys, arguments and replies.
--
-- The lock is a hash with one field, owner → hold count. A Go holder adds the
-- field 'redlatch' with its stamp.

local STAMP = 'redlatch'

local function only_holder(lock)
  local size = call('hlen', lock)
  if size == 0 then
    return nil
  end
  local fields = size <= 2 and call('hgetall', lock) or {}
  local holder = { want = 'x' }
  for i = 1, #fields, 2 do
    if fields[i] == STAMP then
      holder.stamp = fields[i + 1]
    elseif holder.owner or not is_owner(fields[i], fields[i + 1]) then
      error(WRONG_KIND, 0)
    else
      holder.owner, holder.count = fields[i], fields[i + 1]
    end
  end
  holder.left = call('pttl', lock)
  if not holder.owner or (holder.left < 0 and not string.find(holder.owner, '^%x+%-%x+%-%x+%-%x+%-%x+:')) then
    error(WRONG_KIND, 0)
  end
  return holder
end

-- Returns 'write' if the lock is held, and whether its holder is foreign.
function rule.survey(lock)
  local holder = only_holder(lock)
  if holder then
    return 'write', not holder.stamp
  end
end

function rule.holders(lock)
  return { only_holder(lock) }, 1
end

function rule.holds(lock, owner)
  return call('hexists', lock, owner) == 1
end

function rule.grant(lock, owner, _, _, lease, process)
  call('hset', lock, owner, '1', STAMP, stamp(process))
  call('pexpire', lock, lease)
end

function rule.extend(lock, owner, _, _, lease)
  local held = rule.holds(lock, owner)
  if held then
    extend(lock, lease)
  end
  return held
end

function rule.count(lock, owner, _, _, delta)
  call('hincrby', lock, owner, delta)
end

-- Returns whether the owner held the lock, and what to announce.
function rule.drop(lock, _, owner)
  if not rule.holds(lock, owner) then
    return false
  end
  call('del', lock)
  return true, '0'
end

function rule.forget() end

-- With no queue behind any lock of a run, those that are held go in one command.
function bulk.release(lines, first, last, at, own, args)
  local keys, held = {}, 0
  for i = first, last do
    keys[i - first + 1] = KEYS[2 * i - 2]
  end
  if own ~= 2 or args[5] ~= nil or call('exists', unpack(keys)) > 0 then
    return
  end
  local channels = {}
  for i = first, last do
    local lock = KEYS[2 * i - 3]
    if try('hexists', lock, ARGV[at + 1]) == 1 then
      held = held + 1
      keys[held], channels[i] = lock, ARGV[at + 2]
    end
    at = at + own
  end
  call('del', unpack(keys, 1, held))
  for i, channel in pairs(channels) do
    lines[i] = '+'
    if announce(channel, '0') > 0 then
      stand_back(KEYS[2 * i - 2], PAUSE_MS)
    end
  end
end
