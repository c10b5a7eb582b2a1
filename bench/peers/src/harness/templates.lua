-- For wrk: the requests of templates.txt, and the check of `--expect-body`.

local random = math.random
local json_headers = { ["Content-Type"] = "application/json" }
local sequence = 0
local expected_text
local threads = {}

-- Global, so that `done` can read it from each thread.
failure_count = 0

local function generate_uuid()
  return string.format("%08x-%04x-4%03x-%04x-%06x%06x", random(0, 0x7fffffff), random(0, 0xffff),
    random(0, 0xfff), random(0x8000, 0xbfff), random(0, 0xffffff), random(0, 0xffffff))
end

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  expected_text = arguments[1]
end

function request()
  sequence = sequence + 1
  local index = sequence % 5
  if index == 1 then
    return wrk.format("GET", "/items/" .. sequence)
  elseif index == 2 then
    return wrk.format("GET", "/users/" .. random(1, 1000000) .. "/profile")
  elseif index == 3 then
    return wrk.format("GET", "/search?q=shoes&page=" .. random(1, 50))
  elseif index == 4 then
    local body = '{"id": "' .. generate_uuid() .. '", "item": ' .. sequence .. '}'
    return wrk.format("POST", "/orders", json_headers, body)
  end
  return wrk.format("GET", "/health")
end

function response(status, headers, body)
  if status >= 400 or not body:find(expected_text, 1, true) then
    failure_count = failure_count + 1
  end
end

function done()
  for _, thread in ipairs(threads) do
    if thread:get("failure_count") > 0 then
      print("Failed checks: " .. thread:get("failure_count"))
    end
  end
end
