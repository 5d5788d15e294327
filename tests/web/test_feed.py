from pbspy.model.site import Queue
from pbspy.server import feed
from pbspy.server.core.state import State
from pbspy.server.core.txn import Txn


def test_a_reader_gets_each_entry_once_or_learns_that_it_is_too_late():
    news, txn = feed.Feed(), Txn(State("head", "root"), 0)
    for number in range(1, feed.REMEMBERED + 3):
        txn.put(Queue(name=str(number)))
    news.note(txn)

    assert news.after(1, 2) is None
    assert [each.name for each in news.after(2, 2)] == ["3", "4"]
    assert [each.name for each in news.after(news.count - 1, 2)] == [str(news.count)]
    assert news.after(news.count, 2) == []
    assert news.after(news.count + 1, 2) is None
