import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewise.support.lru_cache import LruCache


@pytest.mark.parametrize("access", ["read", "write"])
def test_only_the_least_recently_used_item_is_evicted(access):
    cache = LruCache(3)
    cache["a"], cache["b"], cache["c"] = 0, 1, 2
    if access == "read":
        assert cache.get("a") == 0
    else:
        cache["a"] = 0
    cache["d"] = 3
    assert [cache.get(key) for key in "abcd"] == [0, None, 2, 3]


def test_discard_ignores_a_missing_key():
    cache = LruCache(2)
    cache["a"], cache["b"] = 1, 2
    cache.discard("a")
    cache.discard("a")
    assert (len(cache), cache.get("a"), cache.get("b")) == (1, None, 2)


def test_concurrent_evictions_keep_the_cache_consistent():
    cache, switch_interval = LruCache(4), sys.getswitchinterval()

    def access_keys(stride):
        for key in (index * stride % 7 for index in range(5000)):
            assert cache.get(key) in (None, -key)
            cache[key] = -key

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(access_keys, range(1, 5)))
    finally:
        sys.setswitchinterval(switch_interval)
    assert 0 < len(cache) <= 4
