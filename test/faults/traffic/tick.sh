# A harmless unit: `sh tick.sh FILE SECONDS` signs FILE every SECONDS. Like a real service, it is slow to stop.
left=-1
trap '[ "$left" -ge 0 ] || left=4' TERM
while [ "$left" -ne 0 ]; do
  echo "$LEASEHOLD_UNIT $LEASEHOLD_MACHINE_ID $LEASEHOLD_FENCING_TOKEN $$" >>"$1" || exit 1
  sleep "$2"
  [ "$left" -lt 0 ] || left=$((left - 1))
done
