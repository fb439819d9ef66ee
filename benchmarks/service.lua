-- For wrk: asks for the URLs in a file in turn. With "unseen" after the file's name, each request
-- has a length that none before it had.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
  thread:set("place", #threads * 1000)
end

function init(arguments)
  urls, requests, sent = {}, {}, 0
  is_unseen = arguments[2] == "unseen"
  for url in io.lines(arguments[1]) do
    if not (is_unseen and url:find("total_tokens")) then
      table.insert(urls, url)
      table.insert(requests, wrk.format("GET", url))
    end
  end
end

function request()
  sent = sent + 1
  local index = (place + sent) % #urls + 1
  if not is_unseen then return requests[index] end
  local length = 1000 + math.floor(sent / 8) + 20000 * (sent % 8)
  return wrk.format("GET", (urls[index]:gsub("(seq_?len=)%d+", "%1" .. length)))
end

function done(summary, latency)
  local errors = summary.errors
  local fewest = math.huge
  for _, thread in ipairs(threads) do fewest = math.min(fewest, thread:get("sent")) end
  io.write(string.format(
    "result: %.0f a second, p50 %.2f ms, p99 %.2f ms, %d of %d failed%s\n",
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout, summary.requests,
    #threads > 1 and string.format("; the least served connection got %d", fewest) or ""))
end
