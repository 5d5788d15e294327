# Every job of the workload, and every task on a sister. Tracing uses only the shell's builtins.
# One file opened for appending gives all lines of all nodes one order.
trace=$1 name=$2 ticks=$3 ending=$4 extra=$5

note() {
    read -r now _ </proc/uptime
    echo "$now $1 $PBS_JOBID $name $node $session ${2:-0}" >>"$trace"
}

tick() {
    while [ "$ticks" -gt 0 ]; do
        sleep 0.2
        note tick
        ticks=$((ticks - 1))
    done
}

# Sets $spent to this shell's own processor time, in hundredths of a second.
measure() {
    read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/$$/stat
    spent=$((user + system))
}

if [ "$extra" = task ]; then
    node=$6 session=$7
    note join
    tick
    echo "task of $PBS_JOBID in session $session"
    exit
fi

session=$$
{ read -r node; read -r sister; } <"$PBS_NODEFILE"
note begin
if [ -n "$sister" ]; then
    pbsdsh -n 1 -- /bin/sh "${trace%/*}/job.sh" "$trace" "$name" "$ticks" 0 task "$sister" $$ &
fi
if [ "$extra" = burn ]; then
    while measure; [ "$spent" -lt 110 ]; do :; done
    note cput $((spent / 100))
fi
tick
if [ -n "$sister" ] && wait $!; then
    note waited
fi
echo "output of $PBS_JOBID in session $$"
note end "$ending"
[ "$ending" -lt 256 ] || kill -$((ending - 256)) $$
exit "$ending"
