#!/bin/sh
# Run hello.pbs on a throw-away cluster. `make demo` calls this with pbspy's commands on PATH.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'show pbspy down; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP
unset PBS_HOME PBS_SERVER PBS_DEFAULT PBS_BATCH_SERVICE_PORT
export PBS_CONF_FILE="$work/pbs/pbs.conf"
cd "$work"
cp "$examples/hello.pbs" .

show() { printf '\n$ %s\n' "$*" >&2; "$@"; }

await_state() {
    for _ in $(seq 300); do
        qstat -xf "$job" | grep -q "job_state = [$1]" && return
        sleep 0.1
    done
    qstat -xf "$job"
    exit 1
}

show pbspy up --nodes 2 --ncpus 4 --mem 4gb --port 0
job=$(show qsub hello.pbs)
echo "$job"
await_state REF
show qstat
await_state F
show cat "hello.o${job%%.*}"
show qstat -xf "$job" | grep -E 'resources_used|exec_vnode|Exit_status'
