while [ -e /srv/pbspy-saved/work/running ]; do sleep 0.2; done
