"""pbspy's own requests, which travel as a name and a payload: what each takes, and what it answers.

Both are typed dictionaries, which are the JSON as it stands and cost a command nothing to decode. Clients
and servers of other releases are at the other end, so keys may be added but never renamed.
"""
