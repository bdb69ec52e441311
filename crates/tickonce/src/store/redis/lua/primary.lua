-- A write of nothing, which a primary that has become a replica refuses. Its
-- stale answers would make live nodes look dead.
redis.call('HDEL', KEYS[1], '')
