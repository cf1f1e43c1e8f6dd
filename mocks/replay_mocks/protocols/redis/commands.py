"""What Redis's commands do. One that is not listed here may write."""


def _names(text: str) -> frozenset[str]:
    return frozenset(name.replace("|", " ") for name in text.upper().split())


WITH_SUBCOMMAND = _names(
    "acl client cluster command config function latency memory module object pubsub script "
    "sentinel slowlog xgroup xinfo"
)
SETUP = _names("""
    auth hello select ping quit reset readonly multi command command|docs command|count command|info
    client|setinfo client|setname client|id client|maint_notifications client|no-evict
    client|no-touch script|load cluster|slots cluster|shards sentinel|masters
    sentinel|get-master-addr-by-name
""")
ALWAYS_OK = _names("select quit readonly multi client|setinfo client|setname")
SUBSCRIBE = _names("subscribe psubscribe ssubscribe")
UNSUBSCRIBE = _names("unsubscribe punsubscribe sunsubscribe")
NO_PLAIN_REPLY = _names("monitor sync psync client|reply")
READS = (
    SETUP
    | SUBSCRIBE
    | UNSUBSCRIBE
    | _names("""
    get mget getrange getbit bitcount bitpos strlen lcs exists type ttl pttl expiretime pexpiretime
    keys scan randomkey dbsize dump hget hmget hgetall hkeys hvals hlen hexists hscan hstrlen httl
    hrandfield lindex llen lrange lpos scard smembers sismember smismember srandmember sscan sdiff
    sinter sintercard sunion zcard zcount zlexcount zscore zmscore zrank zrevrank zrange zrevrange
    zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zscan zrandmember zdiff zinter zunion
    xlen xrange xrevrange xread xpending xinfo|stream xinfo|groups xinfo|consumers pfcount geodist
    geohash geopos geosearch sort_ro eval_ro evalsha_ro fcall_ro echo time info role wait watch
    unwatch discard config|get script|exists memory|usage object|encoding pubsub|channels
    pubsub|numsub client|list client|info client|getname client|tracking module|list acl|whoami
    json.get json.mget json.type ft.search ft.aggregate ft.info ft._list vsim
""")
)
IDEMPOTENT = _names("""
    set setex psetex setnx mset msetnx del unlink expire pexpire expireat pexpireat persist hset
    hmset hsetnx hdel sadd srem zadd zrem lset pfadd geoadd xack xdel json.set json.del flushdb
    flushall exec
""")
ADD = _names("""
    incr incrby incrbyfloat decr decrby append hincrby hincrbyfloat zincrby lpush rpush lpushx
    rpushx linsert xadd publish spublish json.arrappend json.numincrby
""")
TAKE = _names("""
    lpop rpop blpop brpop lmove blmove rpoplpush brpoplpush lmpop blmpop spop zpopmin zpopmax
    bzpopmin bzpopmax getdel xreadgroup xautoclaim
""")
"""They write, and a worker repeats them as it would a read."""
