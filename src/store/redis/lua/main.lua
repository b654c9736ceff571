-- One step: the epoch check, the clock, a batch of the sweep, and then each call in order.
--
-- request.calls  a list of [method, ...arguments]
--
-- Returns pages of JSON, which together list one answer for each call: [revision, epoch, result], or
-- [revision, epoch, detail, code] for a refusal. There is one page unless results are large.

local REPLY_PAGE_BYTES = 8 * 1024 * 1024

if not loadMeta() then return redis.error_reply('NEWERFORMAT the stored format is newer than this gateway') end
sweep(SWEEP_BATCH, MAX_RESCORES)

local pages, answers, bytes = {}, {}, 0
for _, invocation in ipairs(request.calls) do
  -- Even a call that fails unexpectedly must not keep the others' revisions from being saved.
  local ok, result = pcall(calls[invocation[1]], invocation[2], invocation[3])
  if not ok then
    local refusal = type(result) == 'table' and result.refused and result
      or { refused = 'failed', detail = tostring(result) }
    result = quote(refusal.detail or '') .. ',"' .. refusal.refused .. '"'
  end
  if bytes > REPLY_PAGE_BYTES then pages[#pages + 1], answers, bytes = array(answers), {}, 0 end
  answers[#answers + 1], bytes = '[' .. headText .. ',' .. epochText .. ',' .. result .. ']', bytes + #result
end
pages[#pages + 1] = array(answers)

trimLog()
saveMeta()
return pages
