-- A Redlock server that restarts with its data may still have lost its last votes.
-- It becomes blank, and so rests like one that restarted empty. See member.lua.

local MARK = 'redlatch:quorum'

local function run_id()
  local info = try('info', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end

function on_load()
  local was, is = call('hget', MARK, 'run'), run_id()
  if was and was ~= '' and is ~= '' and was ~= is then
    call('hdel', MARK, 'id', 'votes', 'run')
  end
end
