while [ -e /srv/pbspy-saved/work/unreported ]; do sleep 0.2; done
echo all done; exit 7
