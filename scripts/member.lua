-- What a server knows of the Redlock set that it is a member of. Its mark is a hash:
--
--   id        drawn when the server was first seen blank
--   run       its run id then (restart.lua)
--   others    the ids that the set's members have had, parted by spaces
--   votes     from when it may vote, in its microseconds; absent until it is admitted
--   horizon   when the last lease that it has heard of ends
--   longest   the longest lease that it has heard of, in ms, and 'until' a day after that
--
-- Keys: the mark, twice.
--
-- look(id)              "id admitted ms-to-the-horizon longest fence others…"; a blank
--                       server takes the id
-- note(ids…)            '+'
-- admit(id, ms, fence)  '+'; the server with that id votes after so long

local MARK_MS = 86400000
local REMEMBERED = 64 -- once more ids than members are known, more would say nothing new

local mark

-- The earlier grants of this batch are for other names, or were never counted.
local function record_fence(used)
  fence = math.max(fence or tonumber(last_fence or now), used)
end

local function longest_lease()
  local fields = call('hmget', MARK, 'longest', 'until')
  return tonumber(fields[2] or 0) > now and tonumber(fields[1]) or 0
end

-- Returns the mark's fields, having noted that a lease may be about to start.
local function member(lease)
  if not mark then
    local fields = call('hmget', MARK, 'id', 'votes', 'horizon')
    mark = { id = fields[1], votes = tonumber(fields[2] or ''), horizon = tonumber(fields[3] or 0) }
  end
  local ends = now + lease * 1000
  if mark.id and ends > mark.horizon and lease ~= 0 then
    mark.horizon = ends + math.min(lease * 20, 1000000) -- a little ahead, so that few calls write it
    call('hset', MARK, 'horizon', text(mark.horizon))
    if lease >= longest_lease() then
      call('hset', MARK, 'longest', text(lease), 'until', text(ends + MARK_MS * 1000))
    end
    call('pexpire', MARK, text(lease + MARK_MS))
  end
  return mark
end

function ops.look(_, _, id)
  if not member(0).id then
    call('hset', MARK, 'id', id, 'run', run_id())
    extend(MARK, MARK_MS)
    mark.id = id
  end
  local left = math.max(math.max(mark.horizon, mark.votes or 0) - now, 0) / 1000
  local others = call('hget', MARK, 'others') or ''
  return table.concat({ mark.id, mark.votes and '1' or '0', text(left), text(longest_lease()), last_fence or '0', others }, ' ')
end

function ops.note(_, _, ...)
  local others = call('hget', MARK, 'others') or ''
  for _, id in ipairs({ ... }) do
    if not string.find(others, id, 1, true) and #others < REMEMBERED * #id then
      others = others .. ' ' .. id
    end
  end
  if member(0).id then
    call('hset', MARK, 'others', others)
  end
  return '+'
end

function ops.admit(_, _, id, ms, used)
  if member(0).id == id and not mark.votes then
    record_fence(tonumber(used))
    mark.votes = ms == '0' and 0 or now + ms * 1000
    call('hset', MARK, 'votes', text(mark.votes))
    extend(MARK, text(ms + MARK_MS))
  end
  return '+'
end
