-- How a server joins a Redlock set. mark.lua has what it stores.
--
-- Keys: the mark, twice.
--
-- look(id)              "id admitted ms-to-the-horizon longest fence others…"; a blank
--                       server takes the id
-- note(ids…)            '+'
-- admit(id, ms, fence)  '+'; the server with that id votes after so long; of callers
--                       that race, the one that knows of the longest lease prevails

local REMEMBERED = 64 -- once more ids than members are known, more would say nothing new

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
  if member(0).id ~= id then
    return '+'
  end
  record_fence(tonumber(used))
  local votes = ms == '0' and 0 or now + ms * 1000
  if not mark.votes or now < mark.votes and mark.votes < votes then
    mark.votes = votes
    call('hset', MARK, 'votes', text(mark.votes))
    extend(MARK, text(ms + MARK_MS))
  end
  return '+'
end
