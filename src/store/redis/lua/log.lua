-- The change log: one stream entry for each revision in (floor, head].
--
-- request.history       the most revisions to keep
-- request.historyBytes  the most bytes to keep
--
-- An entry's id is <revision>-<offset>, where the offset counts every byte logged before it. So the
-- size of the log from any entry onwards is one subtraction.

local commitTime

-- Gives the changes, each a JSON array, the next revision.
local function commit(changes)
  commitTime = commitTime or digits(floor(wall / 1000))
  local entry = '[' .. nextText .. ',' .. commitTime .. ',[' .. concat(changes, ',') .. ']]'
  meta.revision, headText, nextText, headMoved = meta.revision + 1, nextText, digits(meta.revision + 2), true
  if #entry > request.historyBytes then return dropLog() end
  call('XADD', LOG, format('%s-%d', headText, meta.logOffset), 'c', entry)
  meta.logOffset = meta.logOffset + #entry
end

local function readLog(after, count)
  return call('XRANGE', LOG, digits(after + 1), '+', 'COUNT', count)
end

local function offsetOf(entry)
  return tonumber(match(entry[1], '%-(%d+)'))
end

local function trimLog()
  if not headMoved then return end
  local newFloor = max(meta.floor, meta.revision - request.history)
  -- Trimming by count leaves floorOffset behind, so look before dropping anything for its size.
  while newFloor < meta.revision and meta.logOffset - meta.floorOffset > request.historyBytes do
    local oldest = readLog(newFloor, 1)[1]
    meta.floorOffset = offsetOf(oldest)
    if meta.logOffset - meta.floorOffset > request.historyBytes then
      newFloor, meta.floorOffset = newFloor + 1, meta.floorOffset + #oldest[2][2]
    end
  end
  if newFloor == meta.floor then return end
  meta.floor = newFloor
  call('XTRIM', LOG, 'MINID', digits(newFloor + 1))
end

local function logPage(after)
  trimLog()
  if after < meta.floor or after > meta.revision then refuse('history_lost', digits(meta.floor)) end
  local wanted = min(meta.revision - after, LOG_PAGE_COMMITS)
  local page, bytes = {}, 0
  while #page < wanted and bytes < LOG_PAGE_BYTES do
    -- Entries can be large, so each read at most doubles the page.
    local entries = readLog(after + #page, min(max(#page, 4), wanted - #page))
    assert(#entries > 0, 'the log lacks a revision above its floor')
    for _, entry in ipairs(entries) do
      if bytes >= LOG_PAGE_BYTES then break end
      page[#page + 1], bytes = entry[2][2], bytes + #entry[2][2]
    end
  end
  return array(page)
end
