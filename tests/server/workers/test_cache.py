from epsilond_server.workers.cache import ResultCache

VALUE = bytes(4000)


def test_the_result_used_longest_ago_makes_room():
    cache = ResultCache(10_000)
    cache.put(b"a", VALUE)
    cache.put(b"b", VALUE)
    cache.get(b"a")
    cache.put(b"c", VALUE)
    assert [cache.get(key) for key in (b"a", b"b", b"c")] == [VALUE, None, VALUE]


def test_a_result_larger_than_the_cache_evicts_nothing():
    cache = ResultCache(10_000)
    cache.put(b"a", VALUE)
    cache.put(b"b", 3 * VALUE)
    assert [cache.get(b"a"), cache.get(b"b")] == [VALUE, None]
