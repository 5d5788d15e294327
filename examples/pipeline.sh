#!/bin/sh
# Three jobs in a chain: each starts only if the one before has succeeded.
set -eu
prepare=$(echo 'cd "$PBS_O_WORKDIR"; seq 100 > numbers' | qsub -N prepare)
add=$(echo 'cd "$PBS_O_WORKDIR"; awk "{s += \$1} END {print s}" numbers > sum' | qsub -N add -W "depend=afterok:$prepare")
echo 'cd "$PBS_O_WORKDIR"; echo "The sum is $(cat sum)"' | qsub -N report -W "depend=afterok:$add"
