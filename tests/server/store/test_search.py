import random
from contextlib import closing

from pbspy.server.store import NO_INDEX, Batch, Finished, open_store
from pbspy.server.store.interface import HistorySearch


def test_pages_together_are_what_a_plain_filter_finds(tmp_path, database_url):
    rng = random.Random(1)
    rows = {
        (number, index): Finished(
            *(rng.choice("ab") for _ in range(3)),
            rng.randrange(8),
            rng.choice([0, 1, None]),
            b"%d %d" % (number, index),
        )
        for number in range(60)
        for index in ([NO_INDEX, 0, 1, 2] if number % 5 == 0 else [NO_INDEX])
    }
    with closing(open_store(tmp_path, database_url)) as store:
        store.commit(Batch(history=rows))
        for _ in range(60):
            names = [rng.choice(["a", None]) for _ in range(3)]
            wanted = HistorySearch(
                rng.randrange(3),
                (rng.randrange(5, 10), -1, -1),
                *names,
                rng.random() < 0.5,
                rng.choice(["jobs", "all"]),
            )
            expected = [
                row.body
                for key, row in sorted(rows.items(), key=lambda item: (item[1].ended, item[0]), reverse=True)
                if wanted.since <= row.ended < wanted.before[0]
                and all(name in (None, value) for name, value in zip(names, row, strict=False))
                and not (wanted.failed and row.exit_status == 0)
                and (wanted.kinds == "all" or key[1] == NO_INDEX)
            ]
            found = []
            while page := store.search(wanted, 7):
                found += [body for _, body in page if body]
                wanted = wanted._replace(before=page[-1][0])
            assert found == expected
