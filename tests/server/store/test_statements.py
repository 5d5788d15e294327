from contextlib import closing

from pbspy.server.store.sqlite import Sqlite


class Recording(Sqlite):
    def run(self, statement, parameters=()):
        self.statements.add(statement)
        return super().run(statement, parameters)


def test_any_number_of_rows_goes_through_a_few_statements(tmp_path):
    with closing(Recording(tmp_path / "db")) as database:
        database.statements = set()
        for count in range(600):
            rows = [(number, -number) for number in range(count)]
            assert database.run_on_rows("{rows}", rows) == rows
        assert len(database.statements) == 13
