-- For wrk. Arguments: a label for this run, the method, the body, then texts that every reply must hold.
-- `@N@` in the body becomes a value that no other request has.

local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  label, method, template, expected = args[1], args[2], args[3], { unpack(args, 4) }
  sent, wrong, example = 0, 0, ""
end

function request()
  sent = sent + 1
  local body = template:gsub("@N@", label .. "-" .. sent)
  return wrk.format(method, nil, nil, body ~= "" and body or nil)
end

function response(status, _, body)
  local right = status == 200
  for _, text in ipairs(expected) do
    right = right and body:find(text, 1, true)
  end
  if not right then
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 500)
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print("RESULT", summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    lost, thread:get("wrong"), thread:get("example"))
end
