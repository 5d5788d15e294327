import asyncio

from pbspy.link.replies import AwaitedReplies


def test_a_reply_counts_once_from_the_peer_that_was_asked_and_while_it_is_awaited():
    async def story():
        replies = AwaitedReplies()
        with replies.expect("n1") as (first, one), replies.expect("n2") as (second, other):
            assert not replies.settle(first, "from the wrong node", "n2")
            assert replies.settle(first, "yes", "n1")
            assert not replies.settle(first, "again", "n1")
            assert await one == "yes"
            assert replies.unanswered() == [other]
        assert not replies.settle(second, "late", "n2")
        assert replies.unanswered() == []

    asyncio.run(story())
