[ $PBS_ARRAY_INDEX -le 2 ] && exit $((PBS_ARRAY_INDEX - 1))
while [ -e /srv/pbspy-saved/work/running ]; do sleep 0.2; done
