-- What a server knows of the Redlock set that it is a member of. Its mark is a hash:
--
--   id        drawn when the server was first seen blank
--   others    the ids that the set's members have had, parted by spaces
--   votes     from when it may vote, in its microseconds; absent until it is admitted
--   horizon   when the last lease that it has heard of ends
--
-- Keys: the mark, twice.
--
-- look(id)         "id admitted ms-to-the-horizon others…"; a blank server takes the id
-- note(ids…)       '+'
-- admit(id, ms)    '+'; the server with that id votes after so long

local MARK, MARK_MS = 'redlatch:quorum', 86400000
local REMEMBERED = 64 -- once more ids than members are known, more would say nothing new

local mark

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
    call('pexpire', MARK, text(lease + MARK_MS))
  end
  return mark
end

function ops.look(_, _, id)
  if not member(0).id then
    call('hset', MARK, 'id', id)
    call('pexpire', MARK, MARK_MS)
    mark.id = id
  end
  local left = math.max(math.max(mark.horizon, mark.votes or 0) - now, 0) / 1000
  return table.concat({ mark.id, mark.votes and '1' or '0', text(left), call('hget', MARK, 'others') or '' }, ' ')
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

function ops.admit(_, _, id, ms)
  if member(0).id == id and not mark.votes then
    mark.votes = ms == '0' and 0 or now + ms * 1000
    call('hset', MARK, 'votes', text(mark.votes))
    extend(MARK, text(ms + MARK_MS))
  end
  return '+'
end
