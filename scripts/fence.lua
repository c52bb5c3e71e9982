-- Fencing tokens are the server's microseconds, so they rise across an empty
-- restart. The counter carries them over a clock that stands still or goes back.
-- All grants of one batch share a token, since they are for different names.

local function next_fence()
  if not fence then
    fence = math.max(now, tonumber(last_fence or 0) + 1)
  end
  return fence
end

local function raise_fence_above(used)
  fence = math.max(next_fence(), used + 1)
end

-- A grant is "+" if its fence is the time of the call, and "+fence" otherwise.
local function granted()
  return next_fence() == now and '+' or '+' .. text(fence)
end

-- What is stored about a holder: "since pid host".
local function stamp(process)
  return now_text .. ' ' .. process
end
