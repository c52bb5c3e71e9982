-- The end of every script: runs the batch exactly once.
--
-- Reply: lines of text. The first is the sequence number and the second the
-- server's time; then comes one for each operation, which starts with '!' if it
-- failed. A call outside its time window runs nothing, and its first line is 0.

local function one_line(problem)
  return (string.gsub(tostring(problem), '[\r\n]', ' '))
end

-- Operation i has KEYS[2i - 3] and KEYS[2i - 2], and its reply is lines[i].
local function run_like_operations(lines, at, count, own, shared)
  local op, shortcut, first = ops[ARGV[at]], bulk[ARGV[at]], #lines + 1
  local last, args = first + count - 1, {}
  for j = 1, own + shared do
    args[j] = j > own and ARGV[at + j - own]
  end
  at = at + shared
  if shortcut and count > 1 then
    pcall(shortcut, lines, first, last, at, own, args)
  end
  for i = first, last do
    if not op then
      lines[i] = '' -- it was withdrawn
    elseif not lines[i] then
      for j = 1, own do
        args[j] = ARGV[at + j]
      end
      position = i
      local ok, reply = pcall(op, KEYS[2 * i - 3], KEYS[2 * i - 2], unpack(args))
      lines[i] = ok and reply or '!' .. one_line(reply)
    end
    at = at + own
  end
  return at + 1
end

local function run()
  local record, keep = KEYS[1], ARGV[3]
  local clock = call('time')
  now = clock[1] * 1000000 + clock[2]
  now_text = text(now)

  -- A full server lets a script go on once it has written anything.
  if string.find(ARGV[4], 'f', 1, true) then
    call('pexpire', record, keep)
  end

  local stored = call('mget', record, KEYS[2])
  local previous = stored[1] and tonumber(string.match(stored[1], '^%d+')) or 0
  local sequence = tonumber(ARGV[1])
  if sequence == previous then
    call('pexpire', record, keep) -- so that a WAIT on this connection covers the first run
    return stored[1]
  end

  local left = ARGV[2] - now
  if sequence < previous or left <= 0 or left > keep * 1000 then
    -- A client's first call ends here. These two writes make an ACL that lacks
    -- them fail now, and not after an operation has changed something.
    call('pexpire', record, keep)
    call('set', record, '0', 'px', keep, 'nx')
    return '0\n' .. now_text
  end

  last_fence = stored[2]
  local lines, shape, at = { ARGV[1], now_text }, ARGV[6], 7
  for i = 1, #shape, 3 do
    at = run_like_operations(lines, at, string.byte(shape, i, i + 2))
  end

  if fence then
    call('set', KEYS[2], fence == now and now_text or text(fence), 'px', '86400000')
  end
  local reply = table.concat(lines, '\n')
  call('set', record, reply, 'px', keep)
  return reply
end

local ok, reply = pcall(run)
if ok then
  return reply
end
return redis.error_reply(one_line(reply))
